//! The `[hooks]` section, and what the hooks remember.

use std::time::Duration;

use chipmedic_core::{AllocatorName, DeviceRef};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    config::{
        Absence, ConfigSection,
        values::{Period, Time},
    },
    files::command::CommandLine,
    store::{AfterDamage, Document},
};

/// The devices for which the withdraw hook may have run, and the return hook has not.
pub const DOCUMENT: Document<Vec<DeviceRef>> = Document::new("hooks", AfterDamage::Forget);

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HooksSection {
    /// The command, as a list of words, that keeps work off a device
    #[schemars(extend("x-described" = "required"))]
    pub(super) withdraw: CommandLine,
    /// The command that gives a device back
    #[serde(rename = "return")]
    pub(super) give_back: Option<CommandLine>,
    /// After this a hook's process group is killed
    #[serde(default = "usual_deadline")]
    pub(super) deadline: Period,
}

impl ConfigSection for HooksSection {
    const NAME: &str = "hooks";
    const ABSENCE: Absence = Absence::Off;
}

fn usual_deadline() -> Period {
    Time(Duration::from_secs(30))
}

pub struct HookSettings {
    /// None in the mode observe, which only gives back what an earlier run withdrew.
    pub withdraw: Option<CommandLine>,
    pub give_back: Option<CommandLine>,
    pub deadline: Duration,
    /// Whether nothing else keeps new work away.
    pub is_fence: bool,
}

pub fn allocator() -> AllocatorName {
    AllocatorName::new("hooks")
}
