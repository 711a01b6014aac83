//! How far the agent may go.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Report only
    #[default]
    Observe,
    /// Also withdraw faulty devices
    Protect,
    /// Also evict and reset, when that is safe
    Recover,
}

impl Mode {
    pub fn as_str(self) -> &'static str {
        match self {
            Mode::Observe => "observe",
            Mode::Protect => "protect",
            Mode::Recover => "recover",
        }
    }
}
