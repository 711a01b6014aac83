//! The faults of an A3's switch chips. They belong to the node, not to an NPU. It uses no other folder.

mod alarm;
mod codes;
mod standing;

use chipmedic_core::SourceName;

pub use self::alarm::{Alarm, Site, claims};
pub use self::codes::{FAMILY, SwitchCode, built_in_levels, plane_down};
pub(crate) use self::{codes::catalog, standing::ActiveAlarms};

pub const NAME: &str = "lingqu";

pub fn source() -> SourceName {
    SourceName::new(NAME)
}
