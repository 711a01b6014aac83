//! The errands of a node with GPUs.

use std::{fs::File, time::Duration};

use anyhow::{anyhow, bail, ensure};
use chipmedic_core::{DeviceOp, Outcome, ResetDriver};
use chipmedic_nvidia::{
    dcgm,
    hardware::Gpu,
    nvml::{self, NvmlSession, Repairer, Reply, Request, Suspensions},
};
use rustix::{
    io::{FdFlags, fcntl_setfd},
    process::set_parent_process_death_signal,
};

use super::{Job, Order};
use crate::{
    host::Host,
    probe::{self, Library},
};

/// Longer than a desk takes to give up by itself.
const ANSWER_WITHIN: Duration = Duration::from_secs(35);

fn settings(order: &Order) -> anyhow::Result<&nvml::Settings> {
    let Library::Nvml(settings) = &order.library else { bail!("this is a job for NVML") };
    Ok(settings)
}

pub fn session(order: &Order) -> anyhow::Result<NvmlSession> {
    Ok(NvmlSession::new(settings(order)?, probe::simulated_nvml(order.sim.as_deref())?))
}

pub fn find_library(order: &Order) -> anyhow::Result<()> {
    let is_dcgm = matches!(order.library, Library::Dcgm(_));
    let Some(node) = order.sim.as_deref().map(chipmedic_simulator::Node::open).transpose()? else {
        return if is_dcgm { dcgm::find_library() } else { nvml::find_library() }.map_err(|it| anyhow!(it));
    };
    ensure!(if is_dcgm { node.has_dcgm() } else { node.has_nvml() }, "the simulated node does not have it");
    Ok(())
}

pub fn locate_library(order: &Order) -> Option<String> {
    find_library(order).ok()?;
    let name = if matches!(order.library, Library::Dcgm(_)) { "/libdcgm.so" } else { "/libnvidia-ml.so" };
    let maps = std::fs::read_to_string("/proc/self/maps").ok()?;
    let line = maps.lines().find(|line| line.contains(name))?;
    line.get(line.find('/')?..).map(str::to_owned)
}

pub fn restore_persistence(order: &Order) -> anyhow::Result<()> {
    let (session, boot) = (session(order)?, Host::new(order.sim.as_deref())?.boot_id()?);
    let ask = |gpu: &Gpu, request| session.serve(gpu, request);
    Suspensions::new(&order.state_dir, boot).restore(&ask).map_err(|cause| anyhow!(cause))
}

pub fn with_reset_driver(
    order: &Order,
    host: &Host,
    locks: &[File],
    run: impl FnOnce(&dyn ResetDriver) -> Outcome,
) -> anyhow::Result<Outcome> {
    let is_reset = matches!(order.job, Job::DeviceOp(DeviceOp::Reset { .. }));
    if is_reset {
        // The reset command inherits the locks, so no second reset starts while it lives.
        locks.iter().try_for_each(|lock| fcntl_setfd(lock, FdFlags::empty()))?;
    }
    let session = session(order)?;
    let ask = |gpu: &Gpu, request| {
        if !is_reset {
            return session.serve(gpu, request);
        }
        // From here on there is something to undo, so the agent's death must not be ours.
        if matches!(request, Request::SetPersistence(_)) {
            let _ = set_parent_process_death_signal(None);
        }
        // Only a process that has ended is sure to have let go of the GPUs, with a call that hangs too.
        let order = Order { job: Job::AskNvml(gpu.clone(), request), description: None, ..order.clone() };
        order
            .delegate(ANSWER_WITHIN)
            .unwrap_or_else(|cause| Reply::Failed(format!("cannot ask NVML: {cause}")))
    };
    Ok(run(&Repairer {
        hardware: order.hardware()?,
        root: &host.root,
        command: &settings(order)?.reset_command,
        suspensions: Suspensions::new(&order.state_dir, host.boot_id()?),
        ask: &ask,
    }))
}
