//! The kernel module. It is loaded while its folder is in the node's `/sys/module`.

use std::{fs, io, path::PathBuf, time::Duration};

use super::procfs;
use crate::{
    error::{AtPath, Error},
    node::{Event, Facility, Node, hardware_log, kernel_log},
    state::{
        State, Until,
        nvidia::{Device, Effect, Reading, fields},
    },
};

/// How long a GPU that has just been started takes to register with Fabric Manager. The value is invented.
const REGISTRATION: Duration = Duration::from_secs(3);

fn folder(node: &Node) -> PathBuf {
    node.root_dir().join("sys/module/nvidia")
}

pub fn is_loaded(node: &Node) -> bool {
    folder(node).exists()
}

pub fn write_sysfs(node: &Node, version: &str) -> io::Result<()> {
    fs::create_dir_all(folder(node))?;
    fs::write(folder(node).join("version"), format!("{version}\n"))
}

/// Before release 595, the driver counts `nvidia_drm` with `modeset` on as a client of every GPU.
pub fn drm_holds_gpus(node: &Node) -> bool {
    let read = |file: &str| fs::read_to_string(folder(node).with_file_name(file)).unwrap_or_default();
    read("nvidia_drm/parameters/modeset").starts_with('Y') && read("nvidia/version").as_str() < "595"
}

/// Loads the module if it is not loaded, which resets every GPU.
pub fn load(node: &Node) -> Result<(), Error> {
    if is_loaded(node) {
        return Ok(());
    }
    node.update(|state, now| {
        if !state.has_gpus() {
            return Err(Error::BadValue("this is for GPUs".to_owned()));
        }
        state.devices.iter_mut().for_each(|device| device.reset(now));
        let version = state.driver_version.clone();
        let line =
            format!("NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  {version}  Release Build");
        kernel_log::append(node, state, Facility::Kernel, &line, 1)?;
        hardware_log::record(node, Event::DriverLoaded)?;
        write_sysfs(node, &version).at(&folder(node))
    })
}

fn is_open(node: &Node, gpu: &Device) -> bool {
    let has_client = gpu.driver.is_persistent || gpu.driver.clients.iter().any(Option::is_some);
    gpu.load() > 0 || has_client || procfs::is_held_open(node, gpu)
}

/// Starts the GPUs that the driver has stopped because nobody had them open. A host engine keeps them all running.
pub fn start_stopped_gpus(node: &Node, state: &State) -> Result<(), Error> {
    let is_stopped = |gpu: &Device| gpu.driver.stops_when_closed && !is_open(node, gpu);
    if !state.nvidia.missing.no_dcgm || !state.devices.iter().any(is_stopped) {
        return Ok(());
    }
    node.update(|state, now| {
        for gpu in state.devices.iter_mut().filter(|gpu| is_stopped(gpu)) {
            gpu.restore_fields(|field| field == fields::ENERGY, now);
            if gpu.reading(fields::FABRIC_STATE, now) != Reading::Number(0) {
                let effect = Effect::Reads(fields::FABRIC_STATE, Reading::Number(fields::FABRIC_IN_PROGRESS));
                gpu.raise(effect, Until::Elapsed(REGISTRATION), now);
            }
        }
        Ok(())
    })
}

pub fn unload(node: &Node) -> Result<(), Error> {
    node.update(|state, _| {
        if let Some(gpu) = state.devices.iter().filter(|it| it.is_gpu()).find(|gpu| is_open(node, gpu)) {
            let cause = io::Error::new(io::ErrorKind::ResourceBusy, format!("{} is in use", gpu.name()));
            return Err(cause).at(&folder(node));
        }
        fs::remove_dir_all(folder(node)).at(&folder(node))?;
        hardware_log::record(node, Event::DriverUnloaded)
    })
}
