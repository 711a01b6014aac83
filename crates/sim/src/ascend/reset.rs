//! Where a chip stands in a reset, and how resets can be made to go wrong.

use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};

use crate::clock::Micros;

const BIOS: u32 = 1;
const BOOTED: u32 = 16;
/// Each takes an equal part of the reset time. At first the chip gives no answer at all.
const BOOT_STAGES: [Option<u32>; 5] = [None, Some(0), Some(BIOS), Some(2), Some(3)];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Channel {
    InBand,
    OutOfBand,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Phase {
    #[default]
    Running,
    /// Off the bus after an out-of-band reset.
    AwaitingRescan(Prospect),
    Booting {
        since: Micros,
        until: Micros,
    },
    Stuck,
}

/// What comes of a reset that was accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Prospect {
    Boots,
    Sticks,
}

impl Phase {
    pub fn ends_at(self) -> Option<Micros> {
        if let Self::Booting { until, .. } = self { Some(until) } else { None }
    }

    pub fn boot_status(self, now: Micros) -> Option<u32> {
        match self {
            Self::Running => Some(BOOTED),
            Self::AwaitingRescan(_) => None,
            Self::Stuck => Some(BIOS),
            Self::Booting { since, until } => {
                let stage_time = (until.saturating_sub(since) / 5).max(1);
                let stage = usize::try_from(now.saturating_sub(since) / stage_time).unwrap_or(0);
                BOOT_STAGES[stage.min(BOOT_STAGES.len() - 1)]
            }
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
enum Conduct {
    /// The chips are reset, and boot
    #[default]
    Ok,
    /// The call fails and changes nothing
    Fail,
    /// The call succeeds, and the chips stay at boot status 1
    NoBoot,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Args)]
pub struct Mishaps {
    /// How in-band resets go
    #[arg(long, default_value = "ok", value_name = "HOW")]
    in_band: Conduct,
    /// How out-of-band resets go
    #[arg(long, default_value = "ok", value_name = "HOW")]
    out_of_band: Conduct,
    /// Go wrong only N times, on both channels together
    #[arg(long, value_name = "N")]
    times: Option<u32>,
}

impl Mishaps {
    /// The fate of the next call. None if it fails.
    pub(crate) fn draw(&mut self, channel: Channel) -> Option<Prospect> {
        let conduct = if channel == Channel::InBand { self.in_band } else { self.out_of_band };
        if conduct == Conduct::Ok || self.times == Some(0) {
            return Some(Prospect::Boots);
        }
        self.times = self.times.map(|times| times - 1);
        (conduct == Conduct::NoBoot).then_some(Prospect::Sticks)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_boot_shows_every_stage_for_a_fifth_of_its_time() {
        let boot = Phase::Booting { since: 100, until: 150 };
        let seen = [109, 110, 120, 130, 140, 150].map(|now| boot.boot_status(now));
        assert_eq!(seen, [None, Some(0), Some(1), Some(2), Some(3), Some(3)]);
    }
}
