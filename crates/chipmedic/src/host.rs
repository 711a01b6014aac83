//! The machine under the agent: the real one, or a simulated node in its place.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Context;
use chipmedic_core::{BootId, Now};
use rustix::time::{ClockId, clock_gettime};

#[derive(Clone, Debug)]
pub struct Host {
    /// What stands for `/` in the paths of drivers and their tools.
    pub root: PathBuf,
    pub pci_devices: PathBuf,
    pub kernel_log: PathBuf,
    boot_id: PathBuf,
    pub clock: Clock,
    pub sim: Option<PathBuf>,
}

impl Host {
    pub fn new(sim: Option<&Path>) -> anyhow::Result<Self> {
        let Some(dir) = sim else {
            return Ok(Self {
                root: "/".into(),
                pci_devices: "/sys/bus/pci/devices".into(),
                kernel_log: "/dev/kmsg".into(),
                boot_id: "/proc/sys/kernel/random/boot_id".into(),
                clock: Clock::Real,
                sim: None,
            });
        };
        let node = chipmedic_simulator::Node::open(dir)?;
        Ok(Self {
            root: node.root_dir(),
            pci_devices: node.pci_devices_dir(),
            kernel_log: node.kernel_log_path(),
            boot_id: node.boot_id_path(),
            clock: Clock::Simulated(node.clock()?),
            sim: Some(dir.to_owned()),
        })
    }

    pub fn boot_id(&self) -> anyhow::Result<BootId> {
        let text = fs::read_to_string(&self.boot_id)
            .with_context(|| format!("cannot read {}", self.boot_id.display()))?;
        Ok(BootId::new(text.trim()))
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Clock {
    Real,
    Simulated(chipmedic_simulator::Clock),
}

impl Clock {
    pub fn uptime(self) -> Duration {
        match self {
            Clock::Real => clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default(),
            Clock::Simulated(clock) => clock.uptime(),
        }
    }

    pub fn now(self) -> Now {
        Now { uptime: self.uptime(), wall: jiff::Timestamp::now() }
    }

    /// How long to wait for so much of the node's time to pass.
    pub fn real(self, time: Duration) -> Duration {
        match self {
            Clock::Real => time,
            Clock::Simulated(clock) => {
                Duration::try_from_secs_f64(time.as_secs_f64() / clock.speed()).unwrap_or(time)
            }
        }
    }
}
