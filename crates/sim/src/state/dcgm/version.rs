//! The DCGM releases that are modelled, and how their interfaces differ.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::state::nvidia::{fields, fields::*};

/// A DCGM release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ValueEnum)]
pub enum Version {
    #[value(name = "3.3.9")]
    V3_3_9,
    #[value(name = "4.5.2")]
    V4_5_2,
    #[value(name = "4.6.0")]
    V4_6_0,
}

impl Version {
    pub(crate) fn number(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }

    pub(crate) fn exports(self, function: &str) -> bool {
        function != "dcgmConnect_v3" || self >= Self::V4_5_2
    }

    pub(crate) fn knows_field(self, field: FieldId) -> bool {
        match field {
            THERMAL_MARGIN | FABRIC_STATE | NVLINK_DATA_LINK_CRC | MEMORY_UNREPAIRABLE | RECOVERY_ACTION => {
                self >= Self::V4_5_2
            }
            FABRIC_HEALTH | SRAM_THRESHOLD | NVLINK5_RECOVERIES..=NVLINK5_EFFECTIVE_BER => {
                self >= Self::V4_5_2 && fields::is_modelled(field)
            }
            _ => fields::is_modelled(field),
        }
    }

    /// 4.5.2 accepts a watch on the recovery action and never samples it. A live read works.
    pub(crate) fn samples_field(self, field: FieldId) -> bool {
        self.knows_field(field) && (field != RECOVERY_ACTION || self >= Self::V4_6_0)
    }

    /// After reading such an Xid in the kernel log, the engine no longer calls the driver.
    pub(crate) fn stops_sampling_after(self, xid: u32) -> bool {
        xid == 119 || (xid == 120 && self == Self::V3_3_9)
    }

    pub(crate) fn max_group_entities(self) -> usize {
        if self == Self::V3_3_9 { 64 } else { 1024 }
    }
}
