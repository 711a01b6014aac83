//! Tells the NVML probe how much the agent needs its readings.

use std::collections::BTreeSet;

use chipmedic_agent::{
    engine::EngineHandle,
    sources::{Demand, Pace, kernel_log},
};
use chipmedic_core::{Code, DeviceId, DeviceKind, DeviceState, DeviceView, Sight, Snapshot, WaitingOn};
use tokio::{sync::watch, task::spawn_local};

use crate::{dcgm, device, nvml};

pub fn follow(engine: &EngineHandle) -> watch::Receiver<Demand> {
    let mut publications = engine.publications.clone();
    let first = publications.borrow_and_update().clone();
    let mut demand = Demand { pace: pace(&first.snapshot), alarms: 0 };
    let (sender, demands) = watch::channel(demand);
    let mut known = told_by_others(&first.snapshot);
    spawn_local(async move {
        while publications.changed().await.is_ok() {
            let latest = publications.borrow_and_update().clone();
            let told = told_by_others(&latest.snapshot);
            // A job that repeats one Xid without end must not keep the GPUs open.
            demand.alarms += u64::from(!told.is_subset(&known));
            (demand.pace, known) = (pace(&latest.snapshot), told);
            sender.send_if_modified(|sent| std::mem::replace(sent, demand) != demand);
        }
    });
    demands
}

pub fn gpus(snapshot: &Snapshot) -> impl Iterator<Item = &DeviceView> {
    let devices = snapshot.devices.iter();
    devices.filter(|it| {
        it.device.info.vendor == device::vendor() && it.device.info.kind == DeviceKind::Accelerator
    })
}

fn told_by_others(snapshot: &Snapshot) -> BTreeSet<(DeviceId, Code)> {
    let mut told = BTreeSet::new();
    for gpu in gpus(snapshot) {
        let reports = gpu.faults.iter().flat_map(|fault| &fault.reports);
        let of_others = reports.filter(|it| it.source != nvml::source());
        told.extend(of_others.map(|it| (gpu.device.info.id.clone(), it.claim.code.clone())));
    }
    told
}

fn pace(snapshot: &Snapshot) -> Pace {
    let hears = |source| matches!(snapshot.sources.get(&source), Some(Sight::Seeing | Sight::Starting));
    let dcgm = dcgm::vocabulary::source();
    // DCGM is stopped before a reset by hand, and we must not take its place then.
    let awaits_reset = snapshot.sources.contains_key(&dcgm) && gpus(snapshot).any(|it| it.effects.withdrawn);
    let needs_events = !hears(kernel_log::source()) && !hears(dcgm) && !awaits_reset;
    // These steps of our own reset are short, and lean on fresh readings.
    let is_resetting = |gpu: &DeviceView| matches!(gpu.waiting_on, Some(WaitingOn::Turn | WaitingOn::Check));
    if needs_events || gpus(snapshot).any(is_resetting) {
        Pace::Steady
    } else if gpus(snapshot).all(|it| it.state == DeviceState::Healthy && it.checks_in_doubt.is_empty()) {
        Pace::Calm
    } else {
        Pace::Watchful
    }
}
