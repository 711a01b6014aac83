//! A raised fault: what it does to its device, and what ends it.

use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::clock::{Micros, micros};
use crate::device::{FieldId, Reading};

/// What ends a fault, besides `clear`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Until {
    Cleared,
    Idle,
    Reset,
    Reboot,
    Never,
    Elapsed(Duration),
}

impl FromStr for Until {
    type Err = &'static str;

    fn from_str(word: &str) -> Result<Self, Self::Err> {
        match word {
            "cleared" => Ok(Self::Cleared),
            "idle" => Ok(Self::Idle),
            "reset" => Ok(Self::Reset),
            "reboot" => Ok(Self::Reboot),
            "never" => Ok(Self::Never),
            _ => humantime::parse_duration(word)
                .map(Self::Elapsed)
                .map_err(|_| "use cleared, idle, reset, reboot, never or a time such as 10s"),
        }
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
    /// NVML refuses what it would have to ask the GPU.
    NeedsReset,
    /// Those calls block.
    Hangs,
    /// A reset has taken it down, and it gives no readings.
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
    pub fn new(effect: Effect, until: Until, now: Micros) -> Self {
        let ends_at = match until {
            Until::Elapsed(span) => now.saturating_add(micros(span)),
            _ => Micros::MAX,
        };
        Self { effect, until, since: now, ends_at }
    }

    pub fn is_active(&self, time: Micros) -> bool {
        (self.since..self.ends_at).contains(&time)
    }
}
