//! The clocks that the caller passes in, and durations as people write them.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The present, as the caller's clocks give it.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// Monotonic time since the node booted. Every duration is measured with it.
    pub uptime: Duration,
    /// Only ever shown to people.
    pub wall: Timestamp,
}

/// Milliseconds of uptime, summed over boots, so that it never goes back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Tick(u64);

impl Tick {
    pub fn since(self, earlier: Tick) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }

    pub(crate) fn plus(self, duration: Duration) -> Tick {
        Tick(self.0.saturating_add(millis(duration)))
    }
}

fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}

/// A point in time on both clocks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Moment {
    pub tick: Tick,
    pub wall: Timestamp,
}

impl Moment {
    pub fn earlier_by(self, age: Duration) -> Moment {
        Moment {
            tick: Tick(self.tick.0.saturating_sub(millis(age))),
            wall: self.wall.checked_sub(age).unwrap_or(self.wall),
        }
    }
}

/// Serde form of a duration as people write it: `90s`, `10m`.
pub mod human_duration {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, de::Error};

    const HINT: &str = "a duration needs quotes and a unit, such as \"30s\" or \"10m\"";
    /// As good as never, and any time that we add it to is still a time. Longer ones are cut to it.
    const LONGEST: Duration = Duration::from_secs(1000 * 365 * 86_400);
    /// `humantime` can panic on a sum near the largest duration, which these keep out of reach.
    const DIGITS_MAX: usize = 10;
    const LENGTH_MAX: usize = 100;

    pub fn parse(text: &str) -> Result<Duration, &'static str> {
        const TOO_LONG: &str = "a number in a duration may have at most 10 digits";
        let digits = |number: &str| number.bytes().filter(u8::is_ascii_digit).count();
        let mut numbers = text.split(|c: char| c.is_alphabetic() || c == '.');
        if text.len() > LENGTH_MAX || numbers.any(|number| digits(number) > DIGITS_MAX) {
            return Err(TOO_LONG);
        }
        if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
            return Err("M could mean minutes or months; write m or months");
        }
        let time =
            humantime::parse_duration(text.trim()).map_err(|_| match text.contains(char::is_uppercase) {
                true => "a duration needs a unit in lower case, such as 30s or 10m",
                false => "a duration needs a unit, such as 30s or 10m",
            })?;
        Ok(time.min(LONGEST))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
        let text = String::deserialize(deserializer).map_err(|_| D::Error::custom(HINT))?;
        parse(&text).map_err(|cause| D::Error::custom(format!("{text:?}: {cause}")))
    }

    pub fn optional<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
        deserialize(deserializer).map(Some)
    }
}
