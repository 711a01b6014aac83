//! One file lock for each device, which bars a second reset even across a restart of the agent.

use std::{
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use chipmedic_core::DeviceId;

/// A process that is stuck in a reset outlives the agent that killed it, and so does its lock.
pub fn lock_devices<'a>(
    state_dir: &Path,
    devices: impl IntoIterator<Item = &'a DeviceId>,
) -> anyhow::Result<Vec<File>> {
    let folder = state_dir.join("resets");
    fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
    devices.into_iter().map(|device| lock(&path(state_dir, device))).collect()
}

pub fn is_locked(state_dir: &Path, device: &DeviceId) -> bool {
    File::open(path(state_dir, device))
        .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// A backend may keep files of its own beside it, under other extensions.
pub fn path(state_dir: &Path, device: &DeviceId) -> PathBuf {
    state_dir.join("resets").join(device.as_str().replace(|c: char| !c.is_ascii_alphanumeric(), "-"))
}

fn lock(path: &Path) -> anyhow::Result<File> {
    let file = File::create(path).with_context(|| format!("cannot open {}", path.display()))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => {
            bail!("a process that began to reset it has not ended, or one that works on its vNPUs")
        }
        Err(TryLockError::Error(cause)) => bail!("cannot lock {}: {cause}", path.display()),
    }
}
