//! What `nvidia-smi --gpu-reset` does, on the simulated node alone.

use std::{io::Write, thread};

use super::{module, procfs};
use crate::{
    error::Error,
    node::{Event, Node, hardware_log},
    state::{
        BootOutcome, Channel, DriverMode, Micros, State, Until,
        nvidia::{Architecture, Device, Effect, Kind},
    },
};

/// Resets the GPUs in `ids`, or all if it is empty. If the process is killed half-way, they stay down.
pub fn reset(node: &Node, ids: &[String], mig_mode: Option<bool>, out: &mut dyn Write) -> Result<(), Error> {
    if !node.has_gpus() {
        return Err(Error::BadValue("an Ascend node has no nvidia-smi".to_owned()));
    }
    let (slots, boot) = node.update(|state, now| begin(node, state, ids, now))??;
    let state = node.state()?;
    thread::sleep(state.reset_time.div_f64(state.clock.speed()));
    node.update(|state, now| {
        for slot in &slots {
            let gpu = &mut state.devices[*slot];
            gpu.reset(now);
            if let Some(is_on) = mig_mode.filter(|_| gpu.has_mig()) {
                gpu.driver.instances = is_on.then(Vec::new);
            }
            if boot == BootOutcome::Sticks {
                gpu.raise(Effect::Down, Until::Reset, now);
            }
        }
        procfs::refresh(node, &state.devices)
    })?;
    let report =
        |slot: &usize| writeln!(out, "GPU {} was reset.", state.devices[*slot].identity.pci.in_nvml_form());
    slots.iter().try_for_each(report).map_err(Error::Output)
}

/// Starts the reset. A refusal is the inner error, so that the state is saved and `--times` counts down.
fn begin(
    node: &Node,
    state: &mut State,
    ids: &[String],
    now: Micros,
) -> Result<Result<(Vec<usize>, BootOutcome), Error>, Error> {
    let is_named =
        |gpu: &Device, id: &String| *id == gpu.identity.uuid || *id == gpu.identity.number.to_string();
    let gpus = || state.devices.iter().enumerate().filter(|(_, device)| device.is_gpu());
    let (slots, chosen): (Vec<usize>, Vec<&Device>) =
        gpus().filter(|(_, gpu)| ids.is_empty() || ids.iter().any(|id| is_named(gpu, id))).unzip();
    let (devices, processes) =
        (chosen.iter().map(|gpu| gpu.name()).collect(), chosen.iter().map(|gpu| gpu.load()).sum());
    let unknown = ids.iter().find(|id| !chosen.iter().any(|gpu| is_named(gpu, id)));
    let refusal = (matches!(state.nvidia.nvml, DriverMode::Down | DriverMode::Empty)
        || !module::is_loaded(node))
    .then(|| "the driver does not answer".to_owned())
    .or_else(|| unknown.map(|id| format!("no GPU is known as {id}")))
    .or_else(|| chosen.iter().find_map(|gpu| obstacle(node, gpu, now)))
    .or_else(|| {
        let is_left_out = |slot| !slots.contains(&slot);
        let (_, peer) =
            gpus().find(|(slot, it)| is_left_out(*slot) && chosen.iter().any(|gpu| are_linked(gpu, it)))?;
        Some(format!("GPU {} is joined by NVLink, and must be reset too", peer.identity.pci.in_nvml_form()))
    });
    let next_reset = || {
        state.nvidia.reset_failures.next_reset(Channel::InBand).ok_or_else(|| "the reset failed".to_owned())
    };
    match refusal.map_or_else(next_reset, Err) {
        Ok(boot) => {
            slots.iter().for_each(|slot| state.devices[*slot].raise(Effect::Down, Until::Reset, now));
            hardware_log::record(node, Event::Reset { devices, processes, channel: Some(Channel::InBand) })?;
            Ok(Ok((slots, boot)))
        }
        Err(reason) => {
            let event = Event::GpuResetRefused { devices, processes, reason: reason.clone() };
            hardware_log::record(node, event)?;
            Ok(Err(Error::Refused(reason)))
        }
    }
}

fn obstacle(node: &Node, gpu: &Device, now: Micros) -> Option<String> {
    let has_client = gpu.driver.clients.iter().flatten().any(|name| name != "nv-fabricmanager");
    let what = if !gpu.answers(now) {
        "is lost"
    } else if gpu.load() > 0 || has_client || module::drm_holds_gpus(node) || procfs::is_held_open(node, gpu)
    {
        "is in use by another process"
    } else if gpu.driver.is_persistent {
        "is in persistence mode"
    } else {
        return None;
    };
    Some(format!("GPU {} {what}", gpu.identity.pci.in_nvml_form()))
}

/// Whether two GPUs must be reset together: Volta GPUs joined by NVLink, directly or through a switch.
fn are_linked(gpu: &Device, other: &Device) -> bool {
    let is_shared =
        |end: &Option<_>| *end == Some(other.identity.pci) || other.driver.link_ends.contains(end);
    gpu.identity.kind == Kind::Gpu(Architecture::Volta)
        && gpu.driver.link_ends.iter().filter(|end| end.is_some()).any(is_shared)
}
