//! A field's reading, and the faults that change what a device shows.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::fields::FieldId;
use crate::state::{Micros, Until};

/// The driver's answer for a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reading {
    Number(i64),
    /// The driver returned an error.
    Blank,
    Unsupported,
}

impl Reading {
    pub(crate) fn number(self) -> Option<i64> {
        match self {
            Self::Number(number) => Some(number),
            Self::Blank | Self::Unsupported => None,
        }
    }
}

impl FromStr for Reading {
    type Err = &'static str;

    fn from_str(word: &str) -> Result<Self, Self::Err> {
        let number = match (word, word.strip_prefix("0x")) {
            ("blank", _) => return Ok(Self::Blank),
            ("unsupported", _) => return Ok(Self::Unsupported),
            (_, Some(hex)) => i64::from_str_radix(hex, 16),
            (_, None) => word.parse(),
        };
        number.map(Self::Number).map_err(|_| "use a whole number, 0xHEX, blank or unsupported")
    }
}

/// What a device shows for as long as a fault lasts.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Effect {
    Reads(FieldId, Reading),
    SetsBits(FieldId, i64),
    /// A counter rises by this much a second, and keeps its total afterwards.
    Counts(FieldId, f64),
    LinkDown(usize),
    Lost,
    /// NVML answers "reset required" to every call that needs the GPU's firmware.
    NeedsReset,
    /// The NVML calls that need the GPU's firmware block.
    Hangs,
    /// The device is in the middle of a reset, and gives no readings.
    Down,
    /// DCGM reports this error number, with no reading behind it.
    Incident(u32),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Fault {
    pub effect: Effect,
    pub until: Until,
    pub since: Micros,
    /// `Micros::MAX` while the end is unknown.
    pub ends_at: Micros,
}

impl Fault {
    pub fn is_active(&self, time: Micros) -> bool {
        (self.since..self.ends_at).contains(&time)
    }
}
