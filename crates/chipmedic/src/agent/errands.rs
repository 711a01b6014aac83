//! Carries out the core's tasks, and answers each. A source's errands run one process at a time.

mod waits;

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use chipmedic_core::{DeviceOp, Outcome, SourceName, Task, TaskId, Update, Work, printable};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Child,
    sync::{mpsc, watch},
    time::timeout,
};
use tracing::error;

pub use self::waits::Waits;
use super::{
    child,
    engine::EngineHandle,
    supervisor::{self, Recaller},
};
use crate::{
    errand::{Job, Order},
    host::Host,
    probe::Library,
};

/// Nobody knows how long a reset call may rightly block, and killing it half-way does no good.
pub const RESET_WITHIN: Duration = Duration::from_secs(300);
const EXIT_WITHIN: Duration = Duration::from_secs(5);

/// Where a source's errands go, and where its rereads.
pub type Workers = (mpsc::UnboundedSender<(TaskId, DeviceOp)>, mpsc::UnboundedSender<TaskId>);

/// The core keeps few tasks open at once, which bounds the queues.
pub async fn dispatch(
    mut tasks: mpsc::UnboundedReceiver<Task>,
    workers: BTreeMap<SourceName, Workers>,
    engine: EngineHandle,
) {
    while let Some(Task { id, source, work }) = tasks.recv().await {
        match (workers.get(&source), work) {
            (Some((errands, _)), Work::DeviceOp(errand)) => _ = errands.send((id, errand)),
            (Some((_, rereads)), Work::Reread) => _ = rereads.send(id),
            (None, _) => {
                engine.update(Update::Answer(id, Outcome::Failed(format!("{source} is not in use")))).await
            }
        }
    }
}

/// Only a new probe has no old readings, so it answers between the end of these and their next start.
pub async fn reread(mut tasks: mpsc::UnboundedReceiver<TaskId>, probes: Vec<Recaller>, engine: EngineHandle) {
    while let Some(id) = tasks.recv().await {
        let _pause = supervisor::recall(&probes).await;
        engine.update(Update::Answer(id, Outcome::Done)).await;
    }
}

pub struct Runner {
    pub library: Library,
    pub host: Host,
    pub state_dir: PathBuf,
    pub deadline: Duration,
    pub engine: EngineHandle,
    pub description: watch::Receiver<Option<String>>,
    /// One that is stuck in a driver cannot be killed, and a second would only get stuck beside it.
    pub stuck: Option<Child>,
}

impl Runner {
    pub async fn run(mut self, mut errands: mpsc::UnboundedReceiver<(TaskId, DeviceOp)>) {
        let mut waits = Waits::default();
        while let Some((id, errand)) = errands.recv().await {
            let outcome = self.answer(errand, &mut waits).await;
            self.engine.update(Update::Answer(id, outcome)).await;
        }
    }

    pub async fn answer(&mut self, errand: DeviceOp, waits: &mut Waits) -> Outcome {
        if let Some(outcome) = waits.repeat(&errand, &self.host.root, self.host.clock.uptime()) {
            return outcome;
        }
        let outcome = self.attempt(Job::DeviceOp(errand.clone())).await;
        waits.note(errand, &outcome, &self.host.root, self.host.clock.uptime());
        outcome
    }

    pub async fn attempt(&mut self, job: Job) -> Outcome {
        let is_reset = matches!(job, Job::DeviceOp(DeviceOp::Reset { .. }));
        let not_begun = if is_reset { Outcome::NotTried } else { Outcome::Failed };
        self.stuck.take_if(|child| !matches!(child.try_wait(), Ok(None)));
        if let Some(pid) = self.stuck.as_ref().and_then(Child::id) {
            return not_begun(format!("process {pid} is stuck in the driver"));
        }
        let limit = if is_reset { RESET_WITHIN } else { self.deadline };
        let order = Order {
            library: self.library.clone(),
            sim: self.host.sim.clone(),
            description: self.description.borrow().clone(),
            state_dir: self.state_dir.clone(),
            job,
        };
        let started = match self.library {
            Library::Nvml(_) if is_reset => child::spawn_lasting("errand", &order).await,
            _ => child::spawn("errand", &order).await,
        };
        let (mut child, stream) = match started {
            Ok(started) => started,
            Err(cause) => return not_begun(format!("cannot start a process: {cause}")),
        };
        // A simulated node's time may run faster, but its calls do not.
        let patience = self.host.clock.real(limit).max(limit.min(EXIT_WITHIN));
        let answer = timeout(patience, BufReader::new(stream).lines().next_line()).await;
        let _ = child.start_kill();
        let status = timeout(EXIT_WITHIN, child.wait()).await;
        let outcome = match answer {
            Ok(Ok(Some(line))) => {
                serde_json::from_str(&line).unwrap_or_else(|_| Outcome::Lost(printable(&line)))
            }
            Ok(_) => {
                let how =
                    status.as_ref().ok().and_then(|status| status.as_ref().ok()).map(ToString::to_string);
                Outcome::Lost(format!("its process ended ({})", how.unwrap_or_default()))
            }
            Err(_) => Outcome::Lost(format!("the driver did not answer within {}s", limit.as_secs())),
        };
        if status.is_err() {
            let (source, pid) = (self.library.source(), child.id().unwrap_or_default());
            error!("process {pid} is stuck in {source}; nothing is reset until it exits");
            self.stuck = Some(child);
        }
        outcome
    }
}
