//! Runs the GPUs' errands one at a time, and keeps our own probes out of any reset's way.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, time::Duration};

use chipmedic_core::{BlindCause, DeviceOp, Devices, Input, Outcome, SourceName, TaskId, Update};
use chipmedic_nvidia::{dcgm::Resets, nvml::Suspensions};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, sleep_until},
};
use tracing::{error, info};

use super::Described;
use crate::{
    agent::{
        errands::{RESET_WITHIN, Runner, Waits},
        supervisor::{self, Recaller},
    },
    errand::{self, Job},
    store::Document,
};

const LOCK_POLL: Duration = Duration::from_millis(50);
const RESTORE_AGAIN: Duration = Duration::from_secs(30);

pub struct GpuRepairService {
    pub runner: Runner,
    pub hardware: Described,
    pub recallers: BTreeMap<SourceName, Recaller>,
    pub suspensions: Suspensions,
    pub resets: Rc<RefCell<Resets>>,
}

impl GpuRepairService {
    pub async fn run(
        mut self,
        mut errands: mpsc::UnboundedReceiver<(TaskId, DeviceOp)>,
        start_probes: impl FnOnce(),
    ) {
        let engine = self.runner.engine.clone();
        self.outwait_stray_reset().await;
        start_probes();
        let (mut restore_at, mut failure) = (Instant::now(), None);
        let mut waits = Waits::default();
        loop {
            tokio::select! {
                biased;
                () = sleep_until(restore_at), if self.suspensions.are_pending() => {
                    self.restore_persistence(&mut failure).await;
                    restore_at = Instant::now() + self.runner.host.clock.real(RESTORE_AGAIN);
                }
                Some((id, errand)) = errands.recv() => {
                    let outcome = match &errand {
                        DeviceOp::Reset { group, .. } => self.reset(group.clone(), errand).await,
                        _ => self.runner.answer(errand, &mut waits).await,
                    };
                    engine.update(Update::Answer(id, outcome)).await;
                }
                else => return,
            }
        }
    }

    async fn reset(&mut self, group: Devices, errand: DeviceOp) -> Outcome {
        let pause = supervisor::recall(self.recallers.values()).await;
        if pause.has_stuck_probe {
            return Outcome::NotTried(
                "a probe of ours is stuck in the driver, and holds the GPUs".to_owned(),
            );
        }
        let outcome = self.runner.attempt(Job::DeviceOp(errand)).await;
        match outcome {
            Outcome::Done => {
                self.resets.borrow_mut().add(&group, self.runner.host.clock.uptime());
                let resets = self.resets.borrow().clone();
                self.runner.engine.save(Document::GpuResets, &resets).await;
            }
            Outcome::Lost(_) => self.outwait_stray_reset().await,
            _ => {}
        }
        outcome
    }

    fn is_reset_under_way(&self) -> bool {
        let hardware = self.hardware.borrow();
        hardware.iter().flat_map(|it| &it.gpus).any(|gpu| errand::is_locked(&self.runner.state_dir, &gpu.id))
    }

    /// The reset command outlives an agent or an errand that is killed, and a probe could make it fail.
    async fn outwait_stray_reset(&self) {
        if !self.is_reset_under_way() {
            return;
        }
        for source in self.recallers.keys() {
            let cause = BlindCause::Stalled { operation: "an earlier reset".to_owned() };
            self.runner.engine.input(source, Input::Blind(cause)).await;
        }
        let until = Instant::now() + self.runner.host.clock.real(RESET_WITHIN);
        while self.is_reset_under_way() && Instant::now() < until {
            sleep(LOCK_POLL).await;
        }
    }

    /// `failure` is the last one that was logged.
    async fn restore_persistence(&mut self, failure: &mut Option<String>) {
        if self.is_reset_under_way() {
            return;
        }
        match self.runner.attempt(Job::RestorePersistence).await {
            Outcome::Failed(cause) | Outcome::Lost(cause) => {
                if failure.replace(cause.clone()).as_ref() != Some(&cause) {
                    error!("{cause}");
                }
            }
            _ => {
                info!("persistence mode is as it was before the reset");
                *failure = None;
            }
        }
    }
}
