//! vNPUs, and how `sim vnpus` makes the calls that create and destroy them go wrong.

use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Vnpu {
    pub id: u32,
    pub group: u32,
    pub template: String,
    pub cores: u8,
    #[serde(default)]
    pub is_in_container: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
pub enum VnpuCallMode {
    /// The call works
    #[default]
    Ok,
    /// The call fails and changes nothing
    Fail,
    /// The call does its work, and then reports a failure
    FailAfter,
    /// The call does its work, and then hangs until the next `vnpus` command
    HangAfter,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Args)]
pub struct VnpuFailures {
    /// How creating a vNPU goes
    #[arg(long, default_value = "ok", value_name = "HOW")]
    pub(crate) create: VnpuCallMode,
    /// How destroying one goes
    #[arg(long, default_value = "ok", value_name = "HOW")]
    pub(crate) destroy: VnpuCallMode,
}
