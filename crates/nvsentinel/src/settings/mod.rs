//! The monitor's flags, `config.ini` and mapping CSV, checked once at start. This folder uses no other.

mod config;
mod file;
mod flags;
mod ini;
mod mapping;
pub mod names;
mod value;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    time::Duration,
};

use chipmedic_core::Code;

use crate::wire::{Action, Strategy};
pub use config::SettingsError;
pub use file::Problem;
pub use flags::{DcgmMode, Flags};

/// Upstream counts polls. We do not poll at its pace, so each count is kept as that many intervals.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub poll: Duration,
    /// `None` turns the watchdog off.
    pub probe_deadline: Option<Duration>,
    pub probe_store_only: bool,
    pub switch_store_only: bool,
    /// `None` turns the watch off.
    pub thermal_margin: Option<FieldWatch>,
    /// `None` turns the watch off.
    pub power_brake: Option<FieldWatch>,
    pub suppressed: BTreeSet<Code>,
    /// How long an incident must last before it is reported.
    pub min_duration: BTreeMap<Code, Duration>,
    pub imex: bool,
    /// How long DCGM must fail before that is reported.
    pub failure_after: Duration,
    /// How long DCGM must work again before that report is cleared.
    pub success_after: Duration,
    /// How long DCGM must fail before a reboot is asked for; `None` is never.
    pub escalate_after: Option<Duration>,
    pub socket: PathBuf,
    pub actions: BTreeMap<Code, Action>,
    pub strategy: Strategy,
    pub token_path: Option<PathBuf>,
    pub node_name: String,
    /// Each reads `FILE:LINE: cause`.
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FieldWatch {
    pub store_only: bool,
    pub min_duration: Duration,
}
