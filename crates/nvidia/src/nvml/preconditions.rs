//! Whether NVML may be opened, and whether any GPU can be reset, as far as that shows without a reset.

use std::{fs, path::Path};

use chipmedic_core::DeviceKind;

use super::{ResetCommand, Settings, Trial, library::CANNOT_LOAD, openers};
use crate::{device, installation};

const NOT_LOADED: &str =
    "the kernel module nvidia is not loaded, and chipmedic never loads it; run `modprobe nvidia`";

#[derive(Debug, thiserror::Error)]
#[error("{cause}; {fix}")]
pub struct Obstacle {
    pub cause: String,
    pub fix: &'static str,
}

/// `root` stands for `/`. This may block for some seconds.
pub fn check_can_reset(root: &Path, command: &ResetCommand) -> Result<Trial, Obstacle> {
    let obstacle = |fix| move |cause: String| Obstacle { cause, fix };
    // A simulated node lets anyone reset.
    if root == Path::new("/") && !rustix::process::geteuid().is_root() {
        return Err(obstacle("run it as root")("the agent is not root".to_owned()));
    }
    openers::check_pid_namespace(root).map_err(obstacle("give its pod `hostPID: true`"))?;
    if is_held_by_drm(root) {
        let fix = "unload it, or load it with modeset=0";
        return Err(obstacle(fix)("the kernel module nvidia_drm holds every GPU".to_owned()));
    }
    // If this fails, the check says that the command is not found.
    let _ = installation::link();
    command.check().map_err(obstacle("put nvidia-smi on the PATH, or set `reset_command` under [nvml]"))
}

/// From this release on, the driver does not count `nvidia_drm` among the clients that bar a reset.
const DRM_YIELDS_FROM: u32 = 595;

/// NVML loads a missing kernel module by itself, which would undo the unload that an upgrade begins with.
/// Where the bus shows no GPU, as in a sandbox, `/sys` proves nothing.
pub fn check_loaded(Settings { root, pci_devices, .. }: &Settings) -> Result<(), String> {
    let is_unloaded = root.join("sys/module").is_dir()
        && !root.join("sys/module/nvidia").exists()
        && device::is_on_bus(pci_devices, DeviceKind::Accelerator);
    if is_unloaded { Err(NOT_LOADED.to_owned()) } else { Ok(()) }
}

/// Whether the probe's error says that there is no driver to ask, as opposed to one that fails.
pub fn is_absence(error: &str) -> bool {
    error == NOT_LOADED || error.starts_with(CANNOT_LOAD)
}

/// With `modeset` on, `nvidia_drm` opens every GPU from within the kernel, where no process shows.
fn is_held_by_drm(root: &Path) -> bool {
    let read = |file: &str| fs::read_to_string(root.join("sys/module").join(file)).unwrap_or_default();
    let release = read("nvidia/version").split('.').next().and_then(|number| number.parse::<u32>().ok());
    read("nvidia_drm/parameters/modeset").trim() == "Y" && release.is_some_and(|it| it < DRM_YIELDS_FROM)
}
