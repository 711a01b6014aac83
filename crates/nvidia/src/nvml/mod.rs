//! NVML as a source, and GPU resets. This folder may use `rules`.
//!
//! `watcher` is the probe: `library` calls NVML, `sampler` queries each GPU on its own thread, and `judge` turns
//! the answers into a reading. `repairer` resets GPUs, after `session` and `openers` have shown them idle.

mod abi;
mod audit;
mod boards;
mod events;
mod examination;
mod gpu_index;
mod jobs;
mod judge;
mod library;
mod load;
mod mig;
mod on_demand;
mod openers;
mod pace;
mod persistence;
mod preconditions;
mod repairer;
mod reset_command;
mod restoration;
mod sampler;
mod session;
mod test_monitor;
mod watcher;

use std::path::PathBuf;

use chipmedic_core::SourceName;
use serde::{Deserialize, Serialize};

pub use self::{
    boards::SHEET,
    library::find_library,
    openers::{check_pid_namespace, monitors},
    persistence::Suspensions,
    preconditions::{check_can_reset, check_loaded, is_absence},
    repairer::Repairer,
    reset_command::{ResetCommand, Trial},
    restoration::Restorations,
    session::{NvmlSession, Reply, Request},
    test_monitor::{TestMonitor, TestedGpu},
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
