//! How `sim resets` makes the resets of GPUs and NPUs go wrong.

use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Channel {
    InBand,
    OutOfBand,
}

/// What comes of a reset that was accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Prospect {
    Boots,
    Sticks,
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
