//! Tells from a GPU's energy counter that it was reset, or its driver reloaded. Only those zero the counter.

use std::time::Duration;

use chipmedic_core::{DeviceInfo, Finding, Input, Reading, ResetOf, SeenReset, Subject};
use serde::{Deserialize, Serialize};

use super::{Value, asks_for_repair, vocabulary::dcgm};

/// More than any GPU draws.
const WATTS_MAX: u128 = 5000;
/// For a GPU that does not say.
const WATTS_ASSUMED: i64 = 100;
/// A counter that stands still for this long is not being updated by the driver.
const STUCK_AFTER: Duration = Duration::from_secs(10);

/// It is the probe's memo, since a GPU may be reset while no probe runs, as during a pause.
#[derive(Default, Serialize, Deserialize)]
pub struct Restarts {
    /// The counter's last value, and the earliest uptime at which that may have been sampled.
    energy: Option<(Duration, i64)>,
    /// The earliest uptime of a restart that has not been reported yet.
    unreported: Option<Duration>,
}

impl Restarts {
    /// `age` is how old the value may be. Returns whether the counter has started anew.
    pub fn see(&mut self, now: Duration, age: Duration, millijoules: Value) -> bool {
        let Some(energy) = millijoules.number().filter(|it| self.energy.is_none_or(|(_, last)| last != *it))
        else {
            return false;
        };
        let earlier = self.energy.replace((now.saturating_sub(age), energy));
        // A value that is lower, but too high to have been gathered since, is a glitch.
        let restart = earlier.filter(|(then, last)| {
            let gathered_max = (now.saturating_sub(*then) + Duration::from_secs(1)).as_millis() * WATTS_MAX;
            energy < *last && u128::try_from(energy).is_ok_and(|energy| energy <= gathered_max)
        });
        self.unreported = restart.map(|(then, _)| then).or(self.unreported);
        restart.is_some()
    }

    /// Roughly how long ago the driver started the GPU. This may delay an alarm, but proves nothing.
    pub fn running_for(&self, now: Duration, watts: Value) -> Option<Duration> {
        let (_, millijoules) =
            self.energy.filter(|(at, it)| *it > 0 && now.saturating_sub(*at) < STUCK_AFTER)?;
        let watts = watts.number().filter(|watts| *watts > 0).unwrap_or(WATTS_ASSUMED);
        (millijoules / watts).try_into().ok().map(Duration::from_millis)
    }

    /// The restart counts once the driver says that it needs no repair, and the links are back. Without
    /// persistence mode the driver restarts a GPU whenever it idles, and a reset request outlasts that.
    pub fn proof(
        &mut self,
        now: Duration,
        gpu: &DeviceInfo,
        action: Value,
        reading: &Reading,
    ) -> Option<Input> {
        let action = action.number()?;
        if asks_for_repair(action) {
            self.unreported = None;
        }
        let lacks_link = |it: &Finding| {
            it.subject == Subject::Device(gpu.id.clone()) && it.claim.code == dcgm("NVLINK_DOWN")
        };
        let since = self.unreported.take_if(|_| !reading.findings.iter().any(lacks_link))?;
        let (of, age) = (ResetOf::Device(gpu.clone()), now.saturating_sub(since));
        Some(Input::WasReset(SeenReset { of, age, cursor: None }))
    }
}

#[cfg(test)]
mod tests {
    use chipmedic_core::{DeviceIndex, DeviceKind};

    use super::*;

    /// The age of the reset that is proved by these readings, which are ten seconds apart.
    fn proved(energies: &[i64], action: Value) -> Option<u64> {
        let gpu = crate::device::numbered(DeviceKind::Accelerator, DeviceIndex(0));
        let (mut restarts, mut now) = (Restarts::default(), Duration::ZERO);
        for energy in energies {
            now += Duration::from_secs(10);
            restarts.see(now, Duration::ZERO, Value::Number(*energy));
        }
        match restarts.proof(now, &gpu, action, &Reading::default())? {
            Input::WasReset(reset) => Some(reset.age.as_secs()),
            _ => None,
        }
    }

    #[test]
    fn only_a_counter_that_starts_anew_on_a_gpu_that_needs_no_repair_proves_a_reset() {
        let (long, none) = (9_000_000_000, Value::Number(0));
        assert_eq!(proved(&[long, 500_000, 1_500_000], none), Some(20));
        assert_eq!(proved(&[long, 500_000], Value::Number(5)), Some(10));
        assert_eq!(proved(&[long, long - 1], none), None);
        assert_eq!(proved(&[0, 0, 0], none), None);
        for action in [Value::Number(1), Value::Number(4), Value::Missing, Value::Unsupported] {
            assert_eq!(proved(&[long, 500_000], action), None);
        }
    }
}
