//! Where a chip stands in a reset, and the boot status that it then reports.

use serde::{Deserialize, Serialize};

use crate::state::{BootOutcome, Micros};

const BIOS: u32 = 1;
const BOOTED: u32 = 16;
/// The boot statuses, each shown for an equal part of the reset time. At first the chip does not answer.
const BOOT_STAGES: [Option<u32>; 5] = [None, Some(0), Some(BIOS), Some(2), Some(3)];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Phase {
    #[default]
    Running,
    /// Off the bus after an out-of-band reset.
    AwaitingRescan(BootOutcome),
    Booting {
        since: Micros,
        until: Micros,
    },
    Stuck,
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
