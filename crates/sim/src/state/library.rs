//! How the vendor libraries answer: normally, or in one of the ways that a command injects.

use serde::{Deserialize, Serialize};

/// How the vendor library answers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum DriverMode {
    /// Normally
    #[default]
    Ok,
    /// DCGM's engine is not running, and every call of NVML or DCMI fails
    Down,
    /// Calls block, as if the engine had been sent SIGSTOP
    Hang,
    /// A call aborts the process that makes it
    Crash,
    /// The engine runs but finds no devices
    Empty,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum CallFault {
    /// Answer truly
    #[default]
    None,
    /// Counts are 2^31 - 1
    HugeCounts,
    /// Counts are -1
    NegativeCounts,
    /// Strings run on to the end of their buffers
    EndlessStrings,
    /// Return a status that no header has
    UnknownStatus,
    /// Abort the process
    Crash,
    /// Never return
    Hang,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Misbehaviour {
    #[serde(rename = "mischief")]
    pub fault: CallFault,
    /// The one C function that is affected. `None` means every function.
    pub function: Option<String>,
}
