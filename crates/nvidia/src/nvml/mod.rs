//! NVML as a source, and GPU resets.
//!
//! `library` calls it, `sampler` asks each GPU apart, `roster` keeps them identified, `judge` reads the
//! answers, and `watcher` is the probe. `repairer` resets, with what `desk` and `openers` find out.

mod abi;
mod desk;
mod events;
mod judge;
mod library;
mod openers;
mod persistence;
mod repairer;
mod reset_command;
mod roster;
mod sampler;
mod watcher;

use std::path::PathBuf;

use chipmedic_core::SourceName;
use serde::{Deserialize, Serialize};

pub use self::{
    desk::{Desk, Reply, Request},
    library::find_library,
    openers::check_pid_namespace,
    persistence::Suspensions,
    repairer::Repairer,
    reset_command::ResetCommand,
    watcher::Watcher,
};

pub fn source() -> SourceName {
    SourceName::new("nvml")
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings {
    /// None for `libnvidia-ml.so.1`.
    pub library: Option<PathBuf>,
    /// A thermal margin below this many degrees is a finding.
    pub thermal_margin_min: i64,
    pub pci_devices: PathBuf,
    pub grip: Grip,
    pub reset_command: ResetCommand,
}

/// While NVML is open, the driver resets no GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Grip {
    #[default]
    Steady,
    /// It is open only for a look now and then, so that someone else can reset. No events come.
    Loose,
}
