//! Times and counts with a range, for the keys of any section.

use std::{num::NonZeroU8, time::Duration};

use chipmedic_core::human_duration;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

const DAY: u64 = 86_400;

/// A time such as `"90s"`, of `MIN` to `MAX` seconds.
#[derive(Clone, Copy, Debug, JsonSchema)]
#[schemars(with = "String")]
pub struct Time<const MIN: u64, const MAX: u64>(pub Duration);

pub type AnyTime = Time<0, { u64::MAX }>;
/// A deadline or an interval.
pub type Period = Time<1, DAY>;
/// A wait that may be skipped.
pub type Wait = Time<0, DAY>;
/// The span of a budget. A shorter one would refill the budget between two resets.
pub type Window = Time<60, { u64::MAX }>;

impl<'de, const MIN: u64, const MAX: u64> Deserialize<'de> for Time<MIN, MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let time = human_duration::deserialize(deserializer)?;
        let (min, max) = (written(Duration::from_secs(MIN)), written(Duration::from_secs(MAX)));
        Err(D::Error::custom(match (MIN, MAX) {
            _ if (MIN..=MAX).contains(&time.as_secs()) => return Ok(Self(time)),
            (0, _) => format!("this must be at most {max:?}"),
            (_, u64::MAX) => format!("this must be at least {min:?}"),
            _ => format!("this must be between {min:?} and {max:?}"),
        }))
    }
}

impl<const MIN: u64, const MAX: u64> Serialize for Time<MIN, MAX> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&written(self.0))
    }
}

/// The time as the file has it, in the largest unit that divides it.
pub fn written(time: Duration) -> String {
    let seconds = time.as_secs();
    match seconds {
        1.. if seconds.is_multiple_of(3600) => format!("{}h", seconds / 3600),
        1.. if seconds.is_multiple_of(60) => format!("{}m", seconds / 60),
        _ => format!("{seconds}s"),
    }
}

/// A number from 1 to `MAX`.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
#[schemars(extend("maximum" = MAX))]
pub struct Count<const MAX: u8 = 255>(pub NonZeroU8);

impl<const MAX: u8> Count<MAX> {
    pub fn of(count: u8) -> Self {
        Self(NonZeroU8::new(count).unwrap_or(NonZeroU8::MIN))
    }
}

impl<'de, const MAX: u8> Deserialize<'de> for Count<MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let count = NonZeroU8::deserialize(deserializer).ok().filter(|count| count.get() <= MAX);
        count.map(Self).ok_or_else(|| D::Error::custom(format!("this must be a number from 1 to {MAX}")))
    }
}
