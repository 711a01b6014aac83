//! Carries out the core's tasks, and answers each. A source's errands run one process at a time.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use chipmedic_core::{Errand, News, Outcome, SourceName, Task, TaskId, Work, printable};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Child,
    sync::{mpsc, watch},
    time::timeout,
};
use tracing::error;

use super::{child, engine::EngineHandle};
use crate::{errand::Order, host::Host, probe::Library};

/// Nobody knows how long a reset call may rightly block, and killing it half-way does no good.
const RESET_WITHIN: Duration = Duration::from_secs(300);
const EXIT_WITHIN: Duration = Duration::from_secs(5);

/// Where a source's errands go, and where its rereads.
pub type Workers = (mpsc::UnboundedSender<(TaskId, Errand)>, mpsc::UnboundedSender<TaskId>);

/// The core keeps few tasks open at once, which bounds the queues.
pub async fn dispatch(
    mut tasks: mpsc::UnboundedReceiver<Task>,
    workers: BTreeMap<SourceName, Workers>,
    engine: EngineHandle,
) {
    while let Some(Task { id, source, work }) = tasks.recv().await {
        match (workers.get(&source), work) {
            (Some((errands, _)), Work::Errand(errand)) => _ = errands.send((id, errand)),
            (Some((_, rereads)), Work::Reread) => _ = rereads.send(id),
            (None, _) => {
                engine.hear(News::Answer(id, Outcome::Failed(format!("{source} is not in use")))).await
            }
        }
    }
}

pub struct Runner {
    pub library: Library,
    pub host: Host,
    pub state_dir: PathBuf,
    pub deadline: Duration,
    pub engine: EngineHandle,
    pub description: watch::Receiver<Option<String>>,
}

impl Runner {
    pub async fn run(self, mut errands: mpsc::UnboundedReceiver<(TaskId, Errand)>) {
        // One that is stuck in a driver cannot be killed, and a second would only get stuck beside it.
        let mut stuck: Option<Child> = None;
        while let Some((id, errand)) = errands.recv().await {
            stuck.take_if(|child| !matches!(child.try_wait(), Ok(None)));
            let outcome = match stuck.as_ref().and_then(Child::id) {
                Some(pid) => not_begun(&errand, format!("process {pid} is stuck in the driver")),
                None => self.attempt(errand, &mut stuck).await,
            };
            self.engine.hear(News::Answer(id, outcome)).await;
        }
    }

    async fn attempt(&self, errand: Errand, stuck: &mut Option<Child>) -> Outcome {
        let limit = if matches!(errand, Errand::Reset { .. }) { RESET_WITHIN } else { self.deadline };
        let order = Order {
            library: self.library.clone(),
            sim: self.host.sim.clone(),
            description: self.description.borrow().clone(),
            state_dir: self.state_dir.clone(),
            errand,
        };
        let (mut child, stream) = match child::spawn("errand", &order).await {
            Ok(started) => started,
            Err(cause) => return not_begun(&order.errand, format!("cannot start a process: {cause}")),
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
            *stuck = Some(child);
        }
        outcome
    }
}

fn not_begun(errand: &Errand, cause: String) -> Outcome {
    if matches!(errand, Errand::Reset { .. }) { Outcome::NotTried(cause) } else { Outcome::Failed(cause) }
}
