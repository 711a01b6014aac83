//! Whether an A3's two dies may go to different containers.

use serde::{Deserialize, Serialize};

use super::{Settings, SymbolTable, connection};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DiePolicy {
    Together = 0,
    Single = 1,
}

impl DiePolicy {
    pub fn set(self, settings: &Settings, linked: Option<SymbolTable>) -> Result<(), String> {
        let library = connection::open(settings.library.as_deref(), linked)?;
        library.set_die_policy(self as u32).map_err(|error| error.to_string())
    }
}
