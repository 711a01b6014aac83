//! The machine under the agent: the real one, or a simulated node in its place.

use std::{
    ffi::c_void,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Context;
use chipmedic_core::{BootId, Now, SourceName};
use rustix::time::{ClockId, clock_gettime};

/// Finds a C function by its name, in place of the dynamic loader.
pub type SymbolTable = fn(&str) -> Option<*const c_void>;

#[derive(Clone, Debug)]
pub struct Host {
    /// What stands for `/` in the paths of drivers and their tools.
    pub root: PathBuf,
    pub pci_devices: PathBuf,
    pub kernel_log: PathBuf,
    pub boot_id: PathBuf,
    pub clock: Clock,
    pub sim: Option<Simulation>,
}

#[derive(Clone, Debug)]
pub struct Simulation {
    pub dir: PathBuf,
    pub libraries: &'static [LinkedLibrary],
}

/// The simulator's stand-in for one vendor library. Each function takes the simulated node's folder.
#[derive(Debug)]
pub struct LinkedLibrary {
    pub source: &'static str,
    pub is_installed: fn(&Path) -> bool,
    pub link: fn(&Path) -> anyhow::Result<SymbolTable>,
}

impl Host {
    pub fn real() -> Self {
        Self {
            root: "/".into(),
            pci_devices: "/sys/bus/pci/devices".into(),
            kernel_log: "/dev/kmsg".into(),
            boot_id: "/proc/sys/kernel/random/boot_id".into(),
            clock: Clock::REAL,
            sim: None,
        }
    }

    pub fn boot_id(&self) -> anyhow::Result<BootId> {
        let text = fs::read_to_string(&self.boot_id)
            .with_context(|| format!("cannot read {}", self.boot_id.display()))?;
        Ok(BootId::new(text.trim()))
    }

    /// The simulated functions of a source's library. None on a real machine, where the library is loaded.
    pub fn linked(&self, source: &SourceName) -> anyhow::Result<Option<SymbolTable>> {
        self.stand_in(source).map(|(library, dir)| (library.link)(dir)).transpose()
    }

    /// Whether the simulated node has a source's library. None on a real machine.
    pub fn has_linked(&self, source: &SourceName) -> Option<bool> {
        self.stand_in(source).map(|(library, dir)| (library.is_installed)(dir))
    }

    fn stand_in(&self, source: &SourceName) -> Option<(&LinkedLibrary, &Path)> {
        let sim = self.sim.as_ref()?;
        Some((sim.libraries.iter().find(|it| it.source == source.as_str())?, &sim.dir))
    }
}

/// The node's uptime, which on a simulated node may run faster than real time.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    /// A reading of the real monotonic clock, and the node's uptime at that instant.
    pub origin: (Duration, Duration),
    pub speed: f64,
}

impl Clock {
    pub const REAL: Self = Self { origin: (Duration::ZERO, Duration::ZERO), speed: 1.0 };

    pub fn uptime(self) -> Duration {
        let monotonic = Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default();
        self.origin.1.saturating_add(scaled(monotonic.saturating_sub(self.origin.0), self.speed))
    }

    pub fn now(self) -> Now {
        Now { uptime: self.uptime(), wall: jiff::Timestamp::now() }
    }

    /// How long to wait for so much of the node's time to pass.
    pub fn real(self, time: Duration) -> Duration {
        scaled(time, 1.0 / self.speed)
    }
}

fn scaled(time: Duration, factor: f64) -> Duration {
    Duration::try_from_secs_f64(time.as_secs_f64() * factor).unwrap_or(time)
}
