//! The agent's side of one backend's operations on devices, which run one at a time.

use std::{path::PathBuf, rc::Rc, time::Duration};

use chipmedic_core::{DeviceId, DeviceOp, Occupancy, Outcome, SchedulingHold, Snapshot, TaskId, Update};
use tokio::sync::{mpsc, watch};

use super::{OpRequest, ResetSettings, waits::Waits};
use crate::{
    Host,
    child::{Worker, WorkerError},
    engine::EngineHandle,
    evidence::Recorder,
    self_test::Survey,
};

/// Nobody knows how long a reset call may rightly block, and killing it half-way does no good.
pub const RESET_WITHIN: Duration = Duration::from_secs(300);

pub struct OpRunner<S> {
    pub ops: mpsc::UnboundedReceiver<(TaskId, DeviceOp)>,
    pub worker: Worker,
    pub settings: S,
    /// The time limit of every operation but a reset.
    pub deadline: Duration,
    pub host: Host,
    pub state_dir: PathBuf,
    pub engine: EngineHandle,
    pub(crate) description: watch::Receiver<Option<String>>,
    pub(crate) evidence: Rc<Recorder>,
    pub(crate) waits: Waits,
}

/// A drained node is surveyed until it is idle, and then rebooted.
pub(super) fn precedes_reboot(op: &DeviceOp, engine: &EngineHandle) -> bool {
    matches!(op, DeviceOp::Survey(_)) && engine.latest().snapshot.recovery.reboot.is_some()
}

/// A group that is not fenced is inspected only to see how long it has been idle.
pub(super) fn is_fenced(snapshot: &Snapshot, device: &DeviceId) -> bool {
    snapshot.devices.iter().any(|it| it.device.info.id == *device && it.hold >= Some(SchedulingHold::Fenced))
}

impl<S: ResetSettings> OpRunner<S> {
    /// Answers operations for ever. It suits a backend that has nothing to do before or after a reset.
    pub async fn serve(mut self) {
        while let Some((id, op)) = self.ops.recv().await {
            let outcome = self.run(op).await;
            self.engine.update(Update::Answer(id, outcome)).await;
        }
    }

    /// For tests, which must not wait in the queue.
    pub(crate) fn survey(&self) -> Survey
    where
        S: 'static,
    {
        let (settings, state_dir, description) =
            (self.settings.clone(), self.state_dir.clone(), self.description.clone());
        let (host, deadline) = (self.host.clone(), self.deadline);
        Rc::new(move |device| {
            let (op, description) = (DeviceOp::Survey([device.clone()].into()), description.borrow().clone());
            let request =
                OpRequest { settings: settings.clone(), state_dir: state_dir.clone(), op, description };
            let mut worker = Worker::new(&host, "its device is not tested");
            Box::pin(async move {
                let Ok(Outcome::Surveyed(mut answers)) = worker.call(&request, deadline).await else {
                    return None;
                };
                answers.remove(&device)
            })
        })
    }

    /// Saves the evidence before a reset or a reboot. Either way, the devices' processes are listed after that.
    pub async fn run(&mut self, op: DeviceOp) -> Outcome {
        if let DeviceOp::Reset { group, .. } = &op {
            let is_paused = || self.engine.latest().snapshot.maintenance.is_some();
            let was_paused = is_paused();
            let _reset = self.evidence.before_reset(group).await;
            if is_paused() && !was_paused {
                return Outcome::NotTried("the node was paused".to_owned());
            }
            return self.call(op).await;
        }
        let outcome = self.call(op.clone()).await;
        let is_busy = |it: &Occupancy| matches!(it, Occupancy::Busy(_));
        let may_be_idle = matches!(&outcome, Outcome::Surveyed(answers) if !answers.values().any(is_busy));
        // The slow part comes before the core commits to a reset, so that a pause or a kill meanwhile costs nothing.
        let is_free =
            |it: &Occupancy| matches!(it, Occupancy::Idle | Occupancy::Dropped | Occupancy::NotReady);
        let has_waited = match (&op, &outcome) {
            (DeviceOp::Inspect { culprit, group }, Outcome::Surveyed(answers))
                if answers.values().all(is_free) && is_fenced(&self.engine.latest().snapshot, culprit) =>
            {
                self.evidence.prepare_reset(group).await
            }
            _ => may_be_idle && precedes_reboot(&op, &self.engine) && self.evidence.before_reboot().await,
        };
        // A pause has closed the driver, and the core no longer wants this answer.
        match has_waited {
            true if self.engine.latest().snapshot.maintenance.is_some() => {
                Outcome::Failed("the node was paused".to_owned())
            }
            true => self.call(op).await,
            false => outcome,
        }
    }

    async fn call(&mut self, op: DeviceOp) -> Outcome {
        if let Some(outcome) = self.waits.repeat(&op, &self.host.root, self.host.clock.uptime()) {
            return outcome;
        }
        let (settings, description) = (self.settings.clone(), self.description.borrow().clone());
        let request = OpRequest { settings, state_dir: self.state_dir.clone(), op, description };
        let limit = if request.is_reset() { RESET_WITHIN } else { self.deadline };
        let outcome = self.worker.call(&request, limit).await.unwrap_or_else(|error| match error {
            WorkerError::NotStarted(cause) if request.is_reset() => Outcome::NotTried(cause),
            WorkerError::NotStarted(cause) => Outcome::Failed(cause),
            WorkerError::Lost(cause) => Outcome::Lost(cause),
        });
        self.waits.note(request.op, &outcome, &self.host.root, self.host.clock.uptime());
        outcome
    }
}
