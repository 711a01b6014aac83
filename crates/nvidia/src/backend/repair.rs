//! Runs the operations on GPUs one at a time, and keeps our own probes out of any reset's way.

use std::{cell::RefCell, rc::Rc, time::Duration};

use chipmedic_agent::{
    repair::{OpRunner, RESET_WITHIN, locks},
    sources::{Pause, ProbeHandle, pause},
    store::{AfterDamage, Document},
};
use chipmedic_core::{BlindCause, DeviceOp, Devices, Input, Outcome, Update};
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{error, info};

use super::{children::Restore, mig, releases};
use crate::{
    dcgm::Resets,
    hardware::{Gpu, LatestHardware},
    nvml::{self, Restorations, Suspensions},
    rules::vocabulary,
};

pub const RESETS: Document<Resets> = Document::new("gpu-resets", AfterDamage::Keep);
const LOCK_POLL: Duration = Duration::from_millis(50);
const RESTORE_AGAIN: Duration = Duration::from_secs(30);

pub struct GpuRepairService {
    pub runner: OpRunner<nvml::Settings>,
    pub hardware: LatestHardware,
    pub probes: Vec<ProbeHandle>,
    pub suspensions: Suspensions,
    pub restorations: Restorations,
    pub resets: Rc<RefCell<Resets>>,
}

impl GpuRepairService {
    /// `first_pause` keeps the probes from starting until no earlier reset is under way.
    pub async fn run(mut self, first_pause: impl Future<Output = Pause>) {
        let engine = self.runner.engine.clone();
        let mut released = releases::follow(&engine, mig::code());
        let first_pause = first_pause.await;
        self.wait_for_earlier_reset().await;
        drop(first_pause);
        let (mut restore_at, mut failure) = (Instant::now(), None);
        loop {
            tokio::select! {
                biased;
                // A person who releases the GPU accepts the layout that it has.
                Some(id) = released.recv() => self.restorations.forget(&id).unwrap_or_else(|cause| error!("{cause}")),
                () = sleep_until(restore_at), if self.suspensions.are_pending() || !self.lacking_instances().is_empty() => {
                    self.restore(&mut failure).await;
                    restore_at = Instant::now() + self.runner.host.clock.real(RESTORE_AGAIN);
                }
                Some((id, op)) = self.runner.ops.recv() => {
                    let outcome = match &op {
                        DeviceOp::Reset { group, .. } => self.reset(group.clone(), op).await,
                        _ => self.runner.run(op).await,
                    };
                    engine.update(Update::Answer(id, outcome)).await;
                }
                else => return,
            }
        }
    }

    async fn reset(&mut self, group: Devices, op: DeviceOp) -> Outcome {
        let pause = pause(&self.probes).await;
        if pause.has_stuck_probe {
            return Outcome::NotTried(
                "a probe of ours is stuck in the driver, and holds the GPUs".to_owned(),
            );
        }
        // A kill would lose the outcome, and DCGM would then tell of the cured Xid as a new one. Where DCGM has
        // reported nothing yet, the fault stands without it, so it is safe to count the reset beforehand.
        let (before, unreported) = (self.resets.borrow().clone(), &group - &self.reported_by_dcgm());
        self.note(|resets, now| resets.add(&unreported, now)).await;
        let outcome = self.runner.run(op).await;
        match outcome {
            Outcome::Done => self.note(|resets, now| resets.add(&group, now)).await,
            Outcome::Lost(_) => self.wait_for_earlier_reset().await,
            _ => self.note(|resets, _| *resets = before).await,
        }
        outcome
    }

    fn reported_by_dcgm(&self) -> Devices {
        let latest = self.runner.engine.latest();
        let faults = latest
            .snapshot
            .faults()
            .filter(|it| it.reports.iter().any(|it| it.source == vocabulary::source()));
        faults.filter_map(|fault| Some(fault.device.as_ref()?.info.id.clone())).collect()
    }

    async fn note(&self, change: impl FnOnce(&mut Resets, Duration)) {
        change(&mut self.resets.borrow_mut(), self.runner.host.clock.uptime());
        let resets = self.resets.borrow().clone();
        self.runner.engine.save(&RESETS, &resets).await;
    }

    fn is_reset_under_way(&self) -> bool {
        let hardware = self.hardware.borrow();
        hardware.iter().flat_map(|it| &it.gpus).any(|gpu| locks::is_locked(&self.runner.state_dir, &gpu.id))
    }

    /// The reset command outlives an agent or a worker that is killed, and a probe could make it fail.
    async fn wait_for_earlier_reset(&self) {
        if !self.is_reset_under_way() {
            return;
        }
        for ProbeHandle { source, .. } in &self.probes {
            let cause = BlindCause::Stalled { operation: "an earlier reset".to_owned() };
            self.runner.engine.input(source, Input::Blind(cause)).await;
        }
        let until = Instant::now() + self.runner.host.clock.real(RESET_WITHIN);
        while self.is_reset_under_way() && Instant::now() < until {
            sleep(LOCK_POLL).await;
        }
    }

    fn lacking_instances(&self) -> Vec<Gpu> {
        let hardware = self.hardware.borrow();
        hardware
            .iter()
            .flat_map(|it| &it.gpus)
            .filter(|gpu| self.restorations.get(&gpu.id).is_some())
            .cloned()
            .collect()
    }

    /// `failure` is the last one that was logged.
    async fn restore(&mut self, failure: &mut Option<String>) {
        if self.is_reset_under_way() || self.runner.engine.latest().snapshot.maintenance.is_some() {
            return;
        }
        let (lacking_instances, lacks_persistence) =
            (self.lacking_instances(), self.suspensions.are_pending());
        let OpRunner { worker, settings, state_dir, deadline, .. } = &mut self.runner;
        let request = Restore { settings: settings.clone(), state_dir: state_dir.clone(), lacking_instances };
        match worker.call(&request, *deadline).await.unwrap_or_else(|cause| Err(cause.to_string())) {
            Err(cause) => {
                if failure.replace(cause.clone()).as_ref() != Some(&cause) {
                    error!("{cause}");
                }
            }
            Ok(()) => {
                if lacks_persistence {
                    info!("persistence mode is as it was before the reset");
                }
                *failure = None;
            }
        }
    }
}
