//! Decides when NVML is opened, and for how long.
//!
//! The library opens every GPU at once: `NVML_INIT_FLAG_NO_ATTACH` makes most drivers list none. While a GPU
//! is open, the driver refuses its reset, a change of its MIG mode, and its own unload.

use std::time::Duration;

use chipmedic_agent::sources::Pace;

use crate::rules::links::REGISTRATION;

const CALM_REST: Duration = Duration::from_secs(30);
/// The core takes a condition as confirmed for 15 s after a reading.
const WATCHFUL_REST: Duration = Duration::from_secs(10);
const REST_MAX: Duration = Duration::from_secs(300);
/// From the start of one wait for the fabric to the next. It is longer than the fabric's fault must last, so the
/// second failed wait raises that fault.
const FABRIC_WAIT_INTERVAL: Duration = Duration::from_secs(180);
/// A GPU's age is only estimated, and may lag.
const FABRIC_WAIT_MAX: Duration = REGISTRATION.saturating_mul(2);

/// How long NVML stays closed after it was open for so long. Without persistence mode the driver starts
/// every GPU for each poll, which takes seconds.
pub fn rest_after(pace: Pace, open_for: Duration) -> Duration {
    let (least, times) = if pace == Pace::Calm { (CALM_REST, 10) } else { (WATCHFUL_REST, 3) };
    open_for.saturating_mul(times).clamp(least, REST_MAX)
}

/// Without persistence mode, a GPU stops when NVML is closed, and may not have registered with Fabric Manager by
/// then. Only keeping NVML open tells whether it can. That is in an administrator's way, so it is rare.
#[derive(Default)]
pub(super) struct FabricWait {
    began: Option<Duration>,
    is_under_way: bool,
}

impl FabricWait {
    pub fn is_allowed(&self, now: Duration) -> bool {
        self.began.is_none_or(|began| {
            if self.is_under_way {
                now < began + FABRIC_WAIT_MAX
            } else {
                now >= began + FABRIC_WAIT_INTERVAL
            }
        })
    }

    pub fn update(&mut self, now: Duration, is_waiting: bool) {
        if is_waiting && !self.is_under_way {
            self.began = Some(now);
        }
        self.is_under_way = is_waiting;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_library_that_is_slow_to_open_is_opened_less_often() {
        let rests =
            |pace: Pace| [1, 12, 200].map(|open| rest_after(pace, Duration::from_secs(open)).as_secs());
        assert_eq!(rests(Pace::Calm), [30, 120, 300]);
        assert_eq!(rests(Pace::Watchful), [10, 36, 300]);
    }
}
