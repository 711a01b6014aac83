//! Keeps one probe process alive for a source, and gives each of its calls a deadline.

use std::{
    io,
    time::{Duration, Instant},
};

use chipmedic_core::{
    BlindCause, Cursor, DeviceProcesses, Handover, Input, ProbeMessage, Sight, Snapshot, Statistic,
};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::UnixStream,
    process::Child,
    sync::{mpsc, watch},
    time::{sleep, timeout},
};
use tracing::{error, warn};

use super::{Demand, Pace, ProbeHandle, ProbeSpec, ProbeStart, pause::StopRequest};
use crate::{Host, child, engine::EngineHandle, store::Document};

/// A call that takes this long already makes the source blind, though the probe may go on.
const STALLED_AFTER: Duration = Duration::from_secs(5);
/// Longer than any probe rests. A probe that stays silent for longer has been frozen.
const REST_MAX: Duration = Duration::from_secs(15);
/// The last process to close the devices may wait for the driver to shut each down.
const STOPPED_WITHIN: Duration = Duration::from_secs(30);
/// A probe's pending lines are read before it is stopped, up to this many, since a flood never ends.
const LINES_BEFORE_STOP_MAX: usize = 1024;
const RESTART_MIN: Duration = Duration::from_secs(1);
const RESTART_MAX: Duration = Duration::from_secs(10);

/// How a probe's life ended.
enum End {
    Exited,
    Hung(BlindCause),
    /// It has been blind for so long that a fresh library may do better.
    BlindTooLong,
    /// It asks to be ended, and replaced after this long.
    Stuck(Duration),
    Paused(StopRequest),
    Maintenance,
}

/// Sees what a probe says before the engine does.
pub trait ProbeFilter {
    /// Gives the input to pass on, if any.
    fn admit(&self, input: Input) -> Option<Input>;
    fn processes(&self, _: &[DeviceProcesses]) {}
    fn statistic(&self, _: &Statistic) {}
    fn look_took(&self, _: Duration) {}
    fn hang(&self, _operation: &str) {}
}

pub struct Supervisor {
    pub spec: ProbeSpec,
    pub handle: ProbeHandle,
    /// Each sees what the one before it has admitted.
    pub filters: Vec<Box<dyn ProbeFilter>>,
    pub demands: watch::Receiver<Demand>,
    host: Host,
    engine: EngineHandle,
    handover: Handover,
    memo: Option<String>,
    stops_asked: mpsc::UnboundedReceiver<StopRequest>,
}

/// What is known of the running probe.
struct Progress {
    operation: String,
    /// When the operation began or, at rest, when the next is overdue.
    since: Instant,
    look_began: Option<Instant>,
    stalled: bool,
    /// The probe's last `Seeing` or `Blind`, which is sent again after a stall.
    sight: Option<Input>,
    /// The node's uptime when it first said that it is blind.
    blind_since: Option<Duration>,
}

fn is_in_maintenance(snapshot: &Snapshot) -> bool {
    snapshot.maintenance.is_some()
}

impl Supervisor {
    /// `cursor` and `description` are as an earlier run left them.
    pub fn new(
        spec: ProbeSpec,
        host: &Host,
        engine: &EngineHandle,
        cursor: Option<Cursor>,
        description: Option<String>,
    ) -> Self {
        let (stops, stops_asked) = mpsc::unbounded_channel();
        Self {
            handle: ProbeHandle {
                source: spec.source.clone(),
                description: watch::Sender::new(description),
                stops,
            },
            spec,
            filters: Vec::new(),
            demands: watch::channel(Demand::default()).1,
            host: host.clone(),
            engine: engine.clone(),
            handover: Handover { cursor, after_hang: false },
            memo: None,
            stops_asked,
        }
    }

    pub async fn run(mut self) {
        let mut pause = RESTART_MIN;
        let mut stop = None;
        // The uptime at which the first of the present run of hangs began.
        let mut hung_since: Option<Duration> = None;
        loop {
            while let Some(stop) = stop.take().or_else(|| self.stops_asked.try_recv().ok()) {
                stop.grant(true).await;
            }
            if is_in_maintenance(&self.engine.latest().snapshot) {
                (stop, hung_since) = (self.sit_out_maintenance().await, None);
                continue;
            }
            let mut progress = Progress {
                operation: "start".to_owned(),
                since: Instant::now(),
                look_began: None,
                stalled: false,
                sight: None,
                blind_since: None,
            };
            let (demand, mut rest) = (*self.demands.borrow_and_update(), Duration::ZERO);
            match self.spawn(demand).await {
                Ok((child, stream)) => {
                    let end = self.follow(stream, &mut progress).await;
                    self.handover.after_hang = matches!(end, End::Hung(_) | End::Stuck(_));
                    hung_since = hung_since.filter(|_| progress.sight.is_none());
                    match &end {
                        End::Stuck(asked) => rest = *asked,
                        End::Hung(hang) => self.report_hang(hang, &mut hung_since).await,
                        _ => {}
                    }
                    stop = self.reap(child, end).await;
                }
                Err(cause) => {
                    self.send(Input::Blind(BlindCause::Crashed(format!("it could not be started: {cause}"))))
                        .await
                }
            }
            pause = if progress.sight == Some(Input::Seeing) {
                RESTART_MIN
            } else {
                (2 * pause).min(RESTART_MAX)
            };
            if stop.is_none() {
                stop = tokio::select! {
                    () = sleep(self.host.clock.real(pause.max(rest))) => None,
                    Some(stop) = self.stops_asked.recv() => Some(stop),
                    () = self.engine.until(is_in_maintenance) => None,
                    Ok(_) = self.demands.wait_for(|it| it.pace == Pace::Steady), if !rest.is_zero() => None,
                };
            }
        }
    }

    /// Returns when the core no longer has the source as paused, or with a request to grant meanwhile.
    async fn sit_out_maintenance(&mut self) -> Option<StopRequest> {
        self.send(Input::LetGo).await;
        self.engine.settle().await;
        let source = &self.spec.source;
        tokio::select! {
            Some(stop) = self.stops_asked.recv() => Some(stop),
            () = self.engine.until(|it| it.sources.get(source) != Some(&Sight::Paused)) => None,
        }
    }

    async fn send(&self, input: Input) {
        self.engine.input(&self.spec.source, input).await;
    }

    /// One hang may be the process's own fault. A second in a row shows that the driver hangs.
    async fn report_hang(&self, hang: &BlindCause, since: &mut Option<Duration>) {
        self.send(Input::Blind(hang.clone())).await;
        let now = self.host.clock.uptime();
        match *since {
            Some(since) => self.blame_driver(now.saturating_sub(since)).await,
            None => *since = Some(now.saturating_sub(self.spec.deadline.unwrap_or_default())),
        }
    }

    async fn blame_driver(&self, lasted: Duration) {
        if let Some(vendor) = self.spec.driver.clone() {
            self.send(Input::DriverHangs { vendor, lasted }).await;
        }
    }

    async fn spawn(&self, demand: Demand) -> io::Result<(Child, UnixStream)> {
        let description = self.handle.description.borrow().clone();
        let start = ProbeStart { handover: self.handover, demand, description, memo: self.memo.clone() };
        child::spawn("probe", self.spec.handler, &(&self.spec.settings, start), &self.host, true).await
    }

    /// Passes on what the probe says until it ends, or hangs.
    async fn follow(&mut self, stream: UnixStream, progress: &mut Progress) -> End {
        let (from_probe, to_probe) = stream.into_split();
        let (mut lines, mut has_spoken) = (BufReader::new(from_probe).lines(), false);
        let deadline = self.spec.deadline.map_or(Duration::MAX, |deadline| {
            // A simulated node's time may run faster, but its calls do not.
            self.host.clock.real(deadline).max(deadline.min(Duration::from_secs(2)))
        });
        let mut lines_past_stop = 0;
        loop {
            lines_past_stop += usize::from(!self.stops_asked.is_empty());
            if lines_past_stop > LINES_BEFORE_STOP_MAX
                && let Some(stop) = self.stops_asked.recv().await
            {
                return End::Paused(stop);
            }
            // A flood of lines would keep the wait below from noticing.
            if is_in_maintenance(&self.engine.latest().snapshot) {
                return End::Maintenance;
            }
            let is_slow = progress.sight == Some(Input::Seeing)
                && self.spec.slow_operations.contains(&&*progress.operation);
            let patience = if progress.stalled || is_slow { deadline } else { deadline.min(STALLED_AFTER) };
            let rest = progress.since.saturating_duration_since(Instant::now());
            // A line that is already there wins over the time-out, so our own delays blame nobody.
            let wait = patience.saturating_sub(progress.since.elapsed()).saturating_add(rest);
            let line = tokio::select! {
                biased;
                line = timeout(wait, lines.next_line()) => line,
                Some(stop) = self.stops_asked.recv() => return End::Paused(stop),
                () = self.engine.until(is_in_maintenance) => return End::Maintenance,
                // A probe that has not read its request yet would take more input to mean that the agent is gone.
                Ok(()) = self.demands.changed(), if has_spoken => {
                    let demand = serde_json::to_string(&*self.demands.borrow_and_update()).unwrap_or_default();
                    let _ = to_probe.try_write(format!("{demand}\n").as_bytes());
                    continue;
                }
            };
            match line {
                Ok(Ok(Some(line))) => {
                    let Ok(message) = serde_json::from_str(&line) else { return End::Exited };
                    has_spoken = true;
                    if let ProbeMessage::Stuck(rest) = message {
                        return End::Stuck(rest);
                    }
                    let is_resting = message == ProbeMessage::Resting;
                    self.handle_message(message, progress).await;
                    let blind_for =
                        progress.blind_since.map(|since| self.host.clock.uptime().saturating_sub(since));
                    if is_resting && self.spec.reload_after.is_some_and(|limit| blind_for >= Some(limit)) {
                        return End::BlindTooLong;
                    }
                }
                Ok(_) => return End::Exited,
                Err(_) if patience < deadline => {
                    progress.stalled = true;
                    self.send(Input::Blind(BlindCause::Stalled { operation: progress.operation.clone() }))
                        .await;
                }
                Err(_) => {
                    self.filters.iter().for_each(|filter| filter.hang(&progress.operation));
                    let (operation, after) =
                        (progress.operation.clone(), self.spec.deadline.unwrap_or_default());
                    return End::Hung(BlindCause::Hung { operation, after });
                }
            }
        }
    }

    async fn handle_message(&mut self, message: ProbeMessage, progress: &mut Progress) {
        match message {
            ProbeMessage::Calling(operation) => {
                (progress.operation, progress.since) = (operation, Instant::now());
                progress.look_began.get_or_insert(progress.since);
            }
            ProbeMessage::Resting => {
                progress.since = Instant::now() + self.host.clock.real(REST_MAX).max(STALLED_AFTER);
                if let Some(began) = progress.look_began.take() {
                    self.filters.iter().for_each(|filter| filter.look_took(began.elapsed()));
                }
                if let Some(sight) = progress.sight.clone().filter(|_| progress.stalled) {
                    self.send(sight).await;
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
                        self.handover.cursor = self.handover.cursor.max(Some(occurrence.cursor))
                    }
                    _ => {}
                }
                if let Some(input) = self.filters.iter().try_fold(input, |input, filter| filter.admit(input))
                {
                    self.send(input).await;
                }
            }
            ProbeMessage::Description(json) => {
                if self.handle.description.send_replace(Some(json.clone())).as_ref() != Some(&json) {
                    self.engine.save(&Document::description(&self.spec.source), &Some(json)).await;
                }
            }
            ProbeMessage::Memo(json) => self.memo = Some(json),
            ProbeMessage::Processes(lists) => self.filters.iter().for_each(|filter| filter.processes(&lists)),
            ProbeMessage::Stuck(_) => {}
            ProbeMessage::Statistic(statistic) => {
                self.filters.iter().for_each(|filter| filter.statistic(&statistic))
            }
        }
    }

    /// Returns only when the process is gone. One that is stuck in a driver cannot be killed, and a
    /// second would only get stuck beside it.
    async fn reap(&mut self, mut child: Child, end: End) -> Option<StopRequest> {
        let (source, counters) = (&self.spec.source, &self.engine.counters);
        match end {
            End::Exited => counters.probe_ended(source, "crash"),
            End::Hung(_) | End::Stuck(_) => counters.probe_ended(source, "hang"),
            End::BlindTooLong => counters.probe_ended(source, "blind"),
            End::Paused(_) | End::Maintenance => {}
        }
        let pid = child.id().unwrap_or_default();
        let _ = child.start_kill();
        let patience =
            if matches!(end, End::Paused(_) | End::Maintenance) { STOPPED_WITHIN } else { STALLED_AFTER };
        let status = timeout(patience, child.wait()).await;
        if matches!(end, End::Exited) {
            let how = status.as_ref().ok().and_then(|status| status.as_ref().ok()).map(ToString::to_string);
            self.send(Input::Blind(BlindCause::Crashed(how.unwrap_or_else(|| "it cannot exit".to_owned()))))
                .await;
        }
        let stop = if let End::Paused(stop) = end { Some(stop) } else { None };
        if status.is_ok() {
            return stop;
        }
        error!("the {source} probe, process {pid}, is stuck in the kernel; another is started when it exits");
        self.send(Input::Blind(BlindCause::Stalled { operation: "its probe".to_owned() })).await;
        // No fresh process can follow it, and only a call that hangs in the kernel outlasts a kill.
        self.blame_driver(patience).await;
        if let Some(stop) = stop {
            stop.grant(false).await;
        }
        loop {
            tokio::select! {
                _ = child.wait() => break,
                Some(stop) = self.stops_asked.recv() => stop.grant(false).await,
            }
        }
        warn!("the {source} probe, process {pid}, has exited");
        None
    }
}
