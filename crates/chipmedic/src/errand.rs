//! The child process that runs one errand of a recovery in a vendor's library.
//!
//! As with the probe, its standard input is a socket: one [`Order`] comes in, one answer goes out.

mod gpus;

use std::{
    fs::{self, File, TryLockError},
    io::{self, BufRead, BufReader},
    os::{
        fd::OwnedFd,
        unix::{net::UnixStream, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::mpsc,
    thread,
    time::Duration,
};

use anyhow::{Context, anyhow, bail};
use chipmedic_ascend::dcmi;
use chipmedic_core::{DeviceId, DeviceOp, Outcome, PciAddress, ResetDriver};
use chipmedic_nvidia::{hardware::Gpu, nvml};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    host::Host,
    probe::{self, Library},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Order {
    pub library: Library,
    pub sim: Option<PathBuf>,
    pub description: Option<String>,
    pub state_dir: PathBuf,
    pub job: Job,
}

/// Each is answered with an `Outcome`, but for `AskNvml` and `LocateLibrary`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Job {
    DeviceOp(DeviceOp),
    /// Done if one of NVIDIA's libraries is installed.
    FindLibrary,
    /// Answered with the file that the loader takes for one of NVIDIA's libraries, if any.
    LocateLibrary,
    RestorePersistence,
    AskNvml(Gpu, nvml::Request),
}

pub fn main() -> anyhow::Result<()> {
    let (order, mut agent) = probe::take_order::<Order>()?;
    let outcome = match &order.job {
        Job::DeviceOp(errand) => order.run(errand),
        Job::FindLibrary => gpus::find_library(&order).map(|()| Outcome::Done),
        Job::LocateLibrary => return Ok(probe::write_line(&mut agent, &gpus::locate_library(&order))?),
        Job::RestorePersistence => gpus::restore_persistence(&order).map(|()| Outcome::Done),
        Job::AskNvml(gpu, request) => {
            return Ok(probe::write_line(&mut agent, &gpus::session(&order)?.serve(gpu, *request))?);
        }
    };
    let outcome = outcome.unwrap_or_else(|cause| Outcome::Failed(format!("{cause:#}")));
    Ok(probe::write_line(&mut agent, &outcome)?)
}

impl Order {
    fn run(&self, errand: &DeviceOp) -> anyhow::Result<Outcome> {
        let locks = match errand {
            DeviceOp::Survey(devices)
            | DeviceOp::Inspect { group: devices, .. }
            | DeviceOp::Foresee { group: devices, .. } => lock_devices(&self.state_dir, devices)?,
            DeviceOp::Reset { group, .. } => match lock_devices(&self.state_dir, group) {
                Ok(locks) => locks,
                Err(cause) => return Ok(Outcome::NotTried(format!("{cause:#}"))),
            },
            DeviceOp::Rescan(_) | DeviceOp::CheckBoot(_) => Vec::new(),
        };
        let host = Host::new(self.sim.as_deref())?;
        let is_on_bus = |at: PciAddress| host.pci_devices.join(at.to_string()).try_exists().unwrap_or(true);
        let run = |driver: &dyn ResetDriver| errand.run(driver, &is_on_bus);
        match &self.library {
            Library::Dcmi(settings) => {
                let hardware = self.hardware()?;
                let repairer =
                    dcmi::Repairer::open(settings, probe::simulated_dcmi(self.sim.as_deref())?, hardware);
                Ok(run(&repairer.map_err(|cause| anyhow!(cause))?))
            }
            Library::Nvml(_) => gpus::with_reset_driver(self, &host, &locks, run),
            Library::Dcgm(_) | Library::Lingqu(_) => bail!("this library resets nothing"),
        }
    }

    fn hardware<T: DeserializeOwned>(&self) -> anyhow::Result<T> {
        Ok(serde_json::from_str(self.description.as_deref().context("the hardware is not known yet")?)?)
    }

    /// Has another process carry it out, and blocks until that is gone. Its answer and its exit each have
    /// the limit, since a process that is stuck in a driver outlives its kill.
    pub fn delegate<T: DeserializeOwned>(&self, limit: Duration) -> io::Result<T> {
        let (mut ours, theirs) = UnixStream::pair()?;
        let mut child = Command::new("/proc/self/exe")
            .arg0("chipmedic")
            .arg("errand")
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .spawn()?;
        let mut line = String::new();
        let heard = (ours.set_read_timeout(Some(limit)))
            .and_then(|()| probe::write_line(&mut ours, self))
            .and_then(|()| BufReader::new(&ours).read_line(&mut line));
        let _ = child.kill();
        let (sender, exit) = mpsc::channel();
        thread::Builder::new().spawn(move || sender.send(child.wait()))?;
        let stuck = |_| io::Error::other("its process is stuck in the driver");
        let status = exit.recv_timeout(limit).map_err(stuck)??;
        heard?;
        serde_json::from_str(&line).map_err(|_| io::Error::other(format!("its process ended ({status})")))
    }
}

/// A process that is stuck in a reset outlives the agent that killed it, and so does its lock.
pub fn lock_devices<'a>(
    state_dir: &Path,
    devices: impl IntoIterator<Item = &'a DeviceId>,
) -> anyhow::Result<Vec<File>> {
    let folder = state_dir.join("resets");
    fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
    devices.into_iter().map(|device| lock(&lock_path(state_dir, device))).collect()
}

pub fn is_locked(state_dir: &Path, device: &DeviceId) -> bool {
    File::open(lock_path(state_dir, device))
        .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

fn lock_path(state_dir: &Path, device: &DeviceId) -> PathBuf {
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
