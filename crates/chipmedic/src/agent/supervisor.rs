//! Keeps one probe process alive for a source, and gives each of its calls a deadline.

use std::{
    io,
    time::{Duration, Instant},
};

use chipmedic_core::{BlindCause, Cursor, Handover, Input, News, Outcome, ProbeMessage, Statistic, TaskId};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::UnixStream,
    process::Child,
    sync::{mpsc, watch},
    time::timeout,
};
use tracing::{error, warn};

use super::{child, engine::EngineHandle, metrics::Counters};
use crate::{
    host::Host,
    probe::{Library, Order},
    store::Document,
};

/// A call that takes this long already makes the source blind, though the probe may go on.
const STALLED_AFTER: Duration = Duration::from_secs(5);
/// Longer than any probe rests. One that stays silent beyond it has been stopped.
const REST_MAX: Duration = Duration::from_secs(15);
const RESTART_MIN: Duration = Duration::from_secs(1);
const RESTART_MAX: Duration = Duration::from_secs(10);

/// How a probe's life ended.
enum End {
    Exited,
    Hung(BlindCause),
    /// It has been blind for so long that a fresh library may do better.
    Worn,
    /// A recovery wants fresh readings, and only a new probe has no old ones.
    Relieved(TaskId),
}

/// Sees what a probe says before the engine does.
pub trait Observer {
    fn admit(&self, input: Input) -> Option<Input>;
    fn statistic(&self, statistic: &Statistic);
    fn look_took(&self, time: Duration);
    fn hang(&self, operation: &str);
}

pub struct Supervisor {
    pub library: Library,
    pub host: Host,
    pub deadline: Option<Duration>,
    pub engine: EngineHandle,
    pub counters: Counters,
    pub observer: Option<Box<dyn Observer>>,
    /// What the probes of this source last said of the hardware.
    pub description: watch::Sender<Option<String>>,
}

/// What is known of the running probe.
struct Progress {
    operation: String,
    /// When the operation began or, at rest, when the next is overdue.
    since: Instant,
    look_began: Option<Instant>,
    stalled: bool,
    /// Its last word on whether it sees, to be repeated after a stall.
    sight: Option<Input>,
    /// The node's uptime when it first said that it is blind.
    blind_since: Option<Duration>,
}

impl Supervisor {
    pub async fn run(self, cursor: Option<Cursor>, mut rereads: mpsc::UnboundedReceiver<TaskId>) {
        let mut handover = Handover { cursor, after_hang: false };
        let mut pause = RESTART_MIN;
        let mut reread = None;
        loop {
            while let Some(task) = reread.take().or_else(|| rereads.try_recv().ok()) {
                self.engine.hear(News::Answer(task, Outcome::Done)).await;
            }
            let since = Instant::now();
            let mut progress = Progress {
                operation: "start".to_owned(),
                since,
                look_began: None,
                stalled: false,
                sight: None,
                blind_since: None,
            };
            match self.spawn(handover).await {
                Ok((child, stream)) => {
                    let end = self.follow(stream, &mut progress, &mut handover, &mut rereads).await;
                    reread = if let End::Relieved(task) = end { Some(task) } else { None };
                    handover.after_hang = matches!(end, End::Hung(_));
                    self.retire(child, end).await;
                }
                Err(cause) => {
                    self.tell(Input::Blind(BlindCause::Crashed(format!("it could not be started: {cause}"))))
                        .await
                }
            }
            pause = if progress.sight == Some(Input::Seeing) {
                RESTART_MIN
            } else {
                (2 * pause).min(RESTART_MAX)
            };
            if reread.is_none() {
                reread = timeout(self.host.clock.real(pause), next(&mut rereads)).await.ok();
            }
        }
    }

    async fn tell(&self, input: Input) {
        self.engine.input(&self.library.source(), input).await;
    }

    async fn spawn(&self, handover: Handover) -> io::Result<(Child, UnixStream)> {
        let order = Order {
            library: self.library.clone(),
            sim: self.host.sim.clone(),
            handover,
            description: self.description.borrow().clone(),
        };
        child::spawn("probe", &order).await
    }

    /// Passes on what the probe says until it ends, or hangs.
    async fn follow(
        &self,
        stream: UnixStream,
        progress: &mut Progress,
        handover: &mut Handover,
        rereads: &mut mpsc::UnboundedReceiver<TaskId>,
    ) -> End {
        let mut lines = BufReader::new(stream).lines();
        let deadline = self.deadline.map_or(Duration::MAX, |deadline| {
            // A simulated node's time may run faster, but its calls do not.
            self.host.clock.real(deadline).max(deadline.min(Duration::from_secs(2)))
        });
        loop {
            let patience = if progress.stalled { deadline } else { deadline.min(STALLED_AFTER) };
            let rest = progress.since.saturating_duration_since(Instant::now());
            // A line that is already there wins over the time-out, so our own delays blame nobody.
            let wait = patience.saturating_sub(progress.since.elapsed()).saturating_add(rest);
            let line = tokio::select! {
                biased;
                line = timeout(wait, lines.next_line()) => line,
                task = next(rereads) => return End::Relieved(task),
            };
            match line {
                Ok(Ok(Some(line))) => {
                    let Ok(message) = serde_json::from_str(&line) else { return End::Exited };
                    let is_resting = message == ProbeMessage::Resting;
                    self.take(message, progress, handover).await;
                    let blind_for =
                        progress.blind_since.map(|since| self.host.clock.uptime().saturating_sub(since));
                    if is_resting && self.library.reload_after().is_some_and(|limit| blind_for >= Some(limit))
                    {
                        return End::Worn;
                    }
                }
                Ok(_) => return End::Exited,
                Err(_) if patience < deadline => {
                    progress.stalled = true;
                    self.tell(Input::Blind(BlindCause::Stalled { operation: progress.operation.clone() }))
                        .await;
                }
                Err(_) => {
                    self.observer.iter().for_each(|observer| observer.hang(&progress.operation));
                    let (operation, after) = (progress.operation.clone(), self.deadline.unwrap_or_default());
                    return End::Hung(BlindCause::Hung { operation, after });
                }
            }
        }
    }

    async fn take(&self, message: ProbeMessage, progress: &mut Progress, handover: &mut Handover) {
        match message {
            ProbeMessage::Calling(operation) => {
                (progress.operation, progress.since) = (operation, Instant::now());
                progress.look_began.get_or_insert(progress.since);
            }
            ProbeMessage::Resting => {
                progress.since = Instant::now() + self.host.clock.real(REST_MAX).max(STALLED_AFTER);
                if let Some((observer, began)) = self.observer.as_ref().zip(progress.look_began.take()) {
                    observer.look_took(began.elapsed());
                }
                if let Some(sight) = progress.sight.clone().filter(|_| progress.stalled) {
                    self.tell(sight).await;
                }
                progress.stalled = false;
            }
            ProbeMessage::Input(input) => {
                match &input {
                    Input::Seeing => (progress.sight, progress.blind_since) = (Some(Input::Seeing), None),
                    Input::Blind(_) => {
                        progress.sight = Some(input.clone());
                        progress.blind_since.get_or_insert(self.host.clock.uptime());
                    }
                    Input::Occurred(occurrence) => {
                        handover.cursor = handover.cursor.max(Some(occurrence.cursor))
                    }
                    _ => {}
                }
                let admitted = match &self.observer {
                    Some(observer) => observer.admit(input),
                    None => Some(input),
                };
                if let Some(input) = admitted {
                    self.tell(input).await;
                }
            }
            ProbeMessage::Description(json) => {
                if self.description.send_replace(Some(json.clone())).as_ref() != Some(&json) {
                    self.engine.save(Document::Description(self.library.source()), &json).await;
                }
            }
            ProbeMessage::Statistic(statistic) => {
                self.observer.iter().for_each(|observer| observer.statistic(&statistic))
            }
        }
    }

    /// Returns only when the process is gone. One that is stuck in a driver cannot be killed, and a
    /// second would only get stuck beside it.
    async fn retire(&self, mut child: Child, end: End) {
        let source = self.library.source();
        match end {
            End::Exited => self.counters.probe_ended(&source, "crash"),
            End::Hung(_) => self.counters.probe_ended(&source, "hang"),
            End::Worn => self.counters.probe_ended(&source, "blind"),
            End::Relieved(_) => {}
        }
        let pid = child.id().unwrap_or_default();
        if let End::Hung(hang) = &end {
            self.tell(Input::Blind(hang.clone())).await;
        }
        let _ = child.start_kill();
        let status = timeout(STALLED_AFTER, child.wait()).await;
        if matches!(end, End::Exited) {
            let how = status.as_ref().ok().and_then(|status| status.as_ref().ok()).map(ToString::to_string);
            self.tell(Input::Blind(BlindCause::Crashed(how.unwrap_or_else(|| "it cannot exit".to_owned()))))
                .await;
        }
        if status.is_err() {
            error!(
                "the {source} probe, process {pid}, is stuck in the kernel; another is started when it exits"
            );
            let _ = child.wait().await;
            warn!("the {source} probe, process {pid}, has exited");
        }
    }
}

async fn next(rereads: &mut mpsc::UnboundedReceiver<TaskId>) -> TaskId {
    match rereads.recv().await {
        Some(task) => task,
        None => std::future::pending().await,
    }
}
