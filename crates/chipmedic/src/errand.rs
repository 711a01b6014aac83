//! The child process that runs one errand of a recovery in a vendor's library.
//!
//! As with the probe, its standard input is a socket: one [`Order`] comes in, one `Outcome` goes out.

use std::{
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, bail};
use chipmedic_ascend::dcmi;
use chipmedic_core::{DeviceId, Errand, Mechanic, Outcome, PciAddress};
use serde::{Deserialize, Serialize};

use crate::{
    host::Host,
    probe::{self, Library},
};

#[derive(Debug, Serialize, Deserialize)]
pub struct Order {
    pub library: Library,
    pub sim: Option<PathBuf>,
    pub description: Option<String>,
    pub state_dir: PathBuf,
    pub errand: Errand,
}

pub fn main() -> anyhow::Result<()> {
    let (order, mut agent) = probe::take_order::<Order>()?;
    let outcome = order.run().unwrap_or_else(|cause| Outcome::Failed(format!("{cause:#}")));
    Ok(probe::write_line(&mut agent, &outcome)?)
}

impl Order {
    fn run(&self) -> anyhow::Result<Outcome> {
        let _locks = match &self.errand {
            Errand::Survey(devices) | Errand::Inspect { group: devices, .. } => {
                lock_devices(&self.state_dir, devices)?
            }
            Errand::Reset { group, .. } => match lock_devices(&self.state_dir, group) {
                Ok(locks) => locks,
                Err(cause) => return Ok(Outcome::NotTried(format!("{cause:#}"))),
            },
            Errand::Rescan(_) | Errand::CheckBoot(_) => Vec::new(),
        };
        let bus = Host::new(self.sim.as_deref())?.pci_devices;
        let is_on_bus = |address: PciAddress| bus.join(address.to_string()).try_exists().unwrap_or(true);
        Ok(self.errand.run(&*self.mechanic()?, &is_on_bus))
    }

    fn mechanic(&self) -> anyhow::Result<Box<dyn Mechanic>> {
        let Library::Dcmi(settings) = &self.library else { bail!("this library resets nothing") };
        let description = self.description.as_deref().context("the hardware is not known yet")?;
        let linked = probe::simulated_dcmi(self.sim.as_deref())?;
        let repairer = dcmi::Repairer::open(settings, linked, serde_json::from_str(description)?);
        Ok(Box::new(repairer.map_err(|cause| anyhow!(cause))?))
    }
}

/// A process that is stuck in a reset outlives the agent that killed it, and so does its lock.
pub fn lock_devices<'a>(
    state_dir: &Path,
    devices: impl IntoIterator<Item = &'a DeviceId>,
) -> anyhow::Result<Vec<File>> {
    let folder = state_dir.join("resets");
    fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
    devices.into_iter().map(|device| lock(&folder, device)).collect()
}

fn lock(folder: &Path, device: &DeviceId) -> anyhow::Result<File> {
    let path = folder.join(device.as_str().replace(|c: char| !c.is_ascii_alphanumeric(), "-"));
    let file = File::create(&path).with_context(|| format!("cannot open {}", path.display()))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => {
            bail!("a process that began to reset it has not ended, or one that works on its vNPUs")
        }
        Err(TryLockError::Error(cause)) => bail!("cannot lock {}: {cause}", path.display()),
    }
}
