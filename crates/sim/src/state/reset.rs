//! How `sim resets` makes the resets of GPUs and NPUs go wrong.

use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Channel {
    InBand,
    OutOfBand,
}

/// Whether the device boots after a reset that the driver accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum BootOutcome {
    Boots,
    Sticks,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
enum ResetMode {
    /// The chips are reset, and boot
    #[default]
    Ok,
    /// The call fails and changes nothing
    Fail,
    /// The call succeeds, and the chips stay at boot status 1
    NoBoot,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Args)]
pub struct ResetFailures {
    /// How in-band resets go
    #[arg(long, default_value = "ok", value_name = "HOW")]
    in_band: ResetMode,
    /// How out-of-band resets go
    #[arg(long, default_value = "ok", value_name = "HOW")]
    out_of_band: ResetMode,
    /// Go wrong only N times, on both channels together
    #[arg(long, value_name = "N")]
    times: Option<u32>,
}

impl ResetFailures {
    /// Decides how the next reset goes, and counts it against `times`. `None` means that the call fails.
    pub(crate) fn next_reset(&mut self, channel: Channel) -> Option<BootOutcome> {
        let mode = if channel == Channel::InBand { self.in_band } else { self.out_of_band };
        if mode == ResetMode::Ok || self.times == Some(0) {
            return Some(BootOutcome::Boots);
        }
        self.times = self.times.map(|times| times - 1);
        (mode == ResetMode::NoBoot).then_some(BootOutcome::Sticks)
    }
}
