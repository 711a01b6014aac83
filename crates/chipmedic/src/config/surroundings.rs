//! The `[brake]`, `[hooks]` and `[reboot]` sections.

use std::{
    num::{NonZeroU8, NonZeroU16},
    path::PathBuf,
    time::Duration,
};

use serde::Deserialize;

use super::{
    at_least_a_second,
    recovery::{count, window},
};
use crate::{agent::Handover, external_command::CommandLine};

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Brake {
    pub enabled: Option<bool>,
    pub namespace: Option<String>,
    #[serde(deserialize_with = "count")]
    pub slots: Option<NonZeroU8>,
    #[serde(deserialize_with = "per_hour")]
    pub disruptions_per_hour: Option<NonZeroU16>,
    #[serde(deserialize_with = "at_least_a_second")]
    pub cool_down: Option<Duration>,
    #[serde(deserialize_with = "window")]
    pub hold: Option<Duration>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hooks {
    pub withdraw: CommandLine,
    #[serde(rename = "return")]
    pub give_back: Option<CommandLine>,
    #[serde(default, deserialize_with = "at_least_a_second")]
    pub deadline: Option<Duration>,
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "RebootKeys")]
pub struct Reboot {
    pub handover: Handover,
    pub attempts: Option<NonZeroU8>,
    pub window: Option<Duration>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct RebootKeys {
    sentinel: Option<PathBuf>,
    command: Option<CommandLine>,
    #[serde(deserialize_with = "count")]
    attempts: Option<NonZeroU8>,
    #[serde(deserialize_with = "window")]
    window: Option<Duration>,
}

impl TryFrom<RebootKeys> for Reboot {
    type Error = &'static str;

    fn try_from(keys: RebootKeys) -> Result<Self, Self::Error> {
        let handover = match (keys.sentinel, keys.command) {
            (Some(path), None) if path.is_absolute() => Handover::Sentinel(path),
            (Some(_), None) => return Err("the sentinel must be an absolute path"),
            (None, Some(command)) => Handover::Command(command),
            _ => return Err("[reboot] needs either `sentinel` or `command`"),
        };
        Ok(Self { handover, attempts: keys.attempts, window: keys.window })
    }
}

/// Each is an entry in one annotation, whose size is limited.
fn per_hour<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<NonZeroU16>, D::Error> {
    let count = NonZeroU16::deserialize(deserializer).ok().filter(|count| count.get() <= 500);
    count.map(Some).ok_or_else(|| serde::de::Error::custom("this must be a number from 1 to 500"))
}
