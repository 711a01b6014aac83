//! Simulated time, which every process on a node agrees on without talking to the others.

use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// Simulated microseconds: a span, or an instant counted from the Unix epoch.
pub(crate) type Micros = i64;

pub(crate) const SECOND: Micros = 1_000_000;

/// A new node has been up for so long that every grace period after its boot is over.
const UPTIME_OF_A_NEW_NODE: Micros = 3600 * SECOND;

/// The clock of one boot. After a `reboot`, ask the node for a new one.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Clock {
    /// `CLOCK_MONOTONIC` when the node was made.
    real_origin: Micros,
    simulated_origin: Micros,
    booted_at: Micros,
    speed: f64,
}

impl Clock {
    pub(crate) fn start(speed: f64) -> Self {
        let simulated_origin = micros(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        Self {
            real_origin: real_monotonic(),
            simulated_origin,
            booted_at: simulated_origin - UPTIME_OF_A_NEW_NODE,
            speed,
        }
    }

    /// Simulated time since this boot.
    pub fn uptime(&self) -> Duration {
        self.uptime_at(real_monotonic())
    }

    /// The real monotonic time and the uptime, of one and the same instant.
    pub fn reading(&self) -> (Duration, Duration) {
        let real = real_monotonic();
        (Duration::from_micros(real.unsigned_abs()), self.uptime_at(real))
    }

    fn uptime_at(&self, real: Micros) -> Duration {
        Duration::from_micros(u64::try_from(self.at(real) - self.booted_at).unwrap_or(0))
    }

    /// How many times faster than real time the node runs.
    pub fn speed(&self) -> f64 {
        self.speed
    }

    pub(crate) fn now(&self) -> Micros {
        self.at(real_monotonic())
    }

    fn at(&self, real: Micros) -> Micros {
        let real_elapsed = (real - self.real_origin).max(0);
        self.simulated_origin.saturating_add(whole(real_elapsed as f64 * self.speed))
    }

    pub(crate) fn reboot(&mut self) {
        self.booted_at = self.now();
    }
}

fn real_monotonic() -> Micros {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec * SECOND + time.tv_nsec / 1000
}

pub(crate) fn micros(span: Duration) -> Micros {
    Micros::try_from(span.as_micros()).unwrap_or(Micros::MAX)
}

#[expect(clippy::cast_possible_truncation, reason = "dropping the fraction is the point")]
pub(crate) fn whole(number: f64) -> i64 {
    number as i64
}
