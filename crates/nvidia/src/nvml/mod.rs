//! NVML as a source, and GPU resets.
//!
//! `library` calls it, `sampler` asks each GPU apart, `gpu_index` keeps them identified, `judge` reads the
//! answers, and `watcher` is the probe, at the agent's `pace`.
//! `repairer` resets, with what `session` and `openers` find out.

mod abi;
mod audit;
mod events;
mod examination;
mod gpu_index;
mod judge;
mod library;
mod means;
mod module;
mod openers;
mod pace;
mod persistence;
mod repairer;
mod reset_command;
mod sampler;
mod session;
mod trial;
mod watcher;

use std::path::PathBuf;

use chipmedic_core::SourceName;
use serde::{Deserialize, Serialize};

pub use self::{
    library::find_library,
    means::{Obstacle, check_means},
    openers::{check_pid_namespace, monitors},
    persistence::Suspensions,
    repairer::Repairer,
    reset_command::ResetCommand,
    session::{NvmlSession, Reply, Request},
    trial::Trial,
    watcher::Watcher,
};

pub const NAME: &str = "nvml";

pub fn source() -> SourceName {
    SourceName::new(NAME)
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings {
    /// None for `libnvidia-ml.so.1`.
    pub library: Option<PathBuf>,
    /// A thermal margin below this many degrees is a finding.
    pub thermal_margin_min: i64,
    pub pci_devices: PathBuf,
    /// What stands for `/`.
    pub root: PathBuf,
    pub reset_command: ResetCommand,
}
