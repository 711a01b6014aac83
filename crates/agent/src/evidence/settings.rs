//! The `[evidence]` section.

use std::{path::PathBuf, time::Duration};

use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    config::{Absence, ConfigSection, values::Time},
    files::command::CommandLine,
};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct EvidenceSection {
    /// Runs when a fault withdraws a device, and before its repair; `report --bundle` has the files that it writes
    pub command: Option<CommandLine>,
    /// How long the command may run, and how long a repair waits for it
    pub deadline: Time<1, 1800>,
}

impl ConfigSection for EvidenceSection {
    const NAME: &str = "evidence";
    const ABSENCE: Absence = Absence::SameAsEmpty;
}

impl Default for EvidenceSection {
    fn default() -> Self {
        Self { command: None, deadline: Time(Duration::from_secs(180)) }
    }
}

#[derive(Clone, Default)]
pub struct EvidencePlan {
    pub section: EvidenceSection,
    /// Lines are saved even for devices whose messages no parser knows.
    pub kernel_log: Option<PathBuf>,
}
