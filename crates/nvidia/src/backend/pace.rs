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
    let mut known = faults_from_other_sources(&first.snapshot);
    spawn_local(async move {
        while publications.changed().await.is_ok() {
            let latest = publications.borrow_and_update().clone();
            let faults = faults_from_other_sources(&latest.snapshot);
            // A job that repeats one Xid without end must not keep the GPUs open.
            demand.alarms += u64::from(!faults.is_subset(&known));
            (demand.pace, known) = (pace(&latest.snapshot), faults);
            chipmedic_agent::update(&sender, demand);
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

fn faults_from_other_sources(snapshot: &Snapshot) -> BTreeSet<(DeviceId, Code)> {
    let mut faults = BTreeSet::new();
    for gpu in gpus(snapshot) {
        let reports = gpu.faults.iter().flat_map(|fault| &fault.reports);
        let of_others = reports.filter(|it| it.source != nvml::source());
        faults.extend(of_others.map(|it| (gpu.device.info.id.clone(), it.claim.code.clone())));
    }
    faults
}

fn pace(snapshot: &Snapshot) -> Pace {
    let is_working = |source| matches!(snapshot.sources.get(&source), Some(Sight::Seeing | Sight::Starting));
    let dcgm = dcgm::vocabulary::source();
    // DCGM is stopped before a reset by hand, and NVML must not then keep the GPUs open in its place.
    let awaits_reset = snapshot.sources.contains_key(&dcgm) && gpus(snapshot).any(|it| it.effects.withdrawn);
    let needs_events = !is_working(kernel_log::source()) && !is_working(dcgm) && !awaits_reset;
    // These steps of our own reset are short, and need fresh readings.
    let is_resetting = |gpu: &DeviceView| matches!(gpu.waiting_on, Some(WaitingOn::Turn | WaitingOn::Check));
    if needs_events || gpus(snapshot).any(is_resetting) {
        Pace::Steady
    } else if gpus(snapshot).all(|it| it.state == DeviceState::Healthy && it.checks_in_doubt.is_empty()) {
        Pace::Calm
    } else {
        Pace::Watchful
    }
}
