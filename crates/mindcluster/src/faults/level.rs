//! Upstream's fault levels, and their counterparts in the core.

use chipmedic_core::Level;
use serde::{Deserialize, Serialize};

/// Upstream's levels, in the order of its ranking.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum FaultLevel {
    NormalNPU,
    NotHandleFault,
    SubHealthFault,
    RestartRequest,
    RestartBusiness,
    FreeRestartNPU,
    RestartNPU,
    PreSeparateNPU,
    SeparateNPU,
    ManuallySeparateNPU,
}

impl FaultLevel {
    /// The levels that a fault can have.
    pub(super) const OF_FAULTS: [FaultLevel; 9] = [
        Self::NotHandleFault,
        Self::SubHealthFault,
        Self::RestartRequest,
        Self::RestartBusiness,
        Self::FreeRestartNPU,
        Self::RestartNPU,
        Self::PreSeparateNPU,
        Self::SeparateNPU,
        Self::ManuallySeparateNPU,
    ];

    /// `manual`: the chip is set aside for a person, which outranks any level.
    pub(crate) fn of(level: Level, manual: bool) -> FaultLevel {
        match level {
            _ if manual => Self::ManuallySeparateNPU,
            Level::Note => Self::NotHandleFault,
            Level::Degrade => Self::SubHealthFault,
            Level::Retry => Self::RestartRequest,
            Level::Restart => Self::RestartBusiness,
            Level::ResetIdle => Self::FreeRestartNPU,
            Level::Reset => Self::RestartNPU,
            Level::Retire => Self::PreSeparateNPU,
            Level::Reboot | Level::Isolate => Self::SeparateNPU,
        }
    }

    pub(crate) fn level(self) -> Level {
        match self {
            Self::NormalNPU | Self::NotHandleFault => Level::Note,
            Self::SubHealthFault => Level::Degrade,
            Self::RestartRequest => Level::Retry,
            Self::RestartBusiness => Level::Restart,
            Self::FreeRestartNPU => Level::ResetIdle,
            Self::RestartNPU => Level::Reset,
            Self::PreSeparateNPU => Level::Retire,
            Self::SeparateNPU | Self::ManuallySeparateNPU => Level::Isolate,
        }
    }

    pub(crate) fn name(self) -> String {
        format!("{self:?}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn levels_survive_the_way_through_the_core_and_through_json() {
        for level in FaultLevel::OF_FAULTS {
            assert_eq!(FaultLevel::of(level.level(), level == FaultLevel::ManuallySeparateNPU), level);
            assert_eq!(serde_json::to_value(level).unwrap(), level.name());
        }
        assert!(FaultLevel::OF_FAULTS.is_sorted_by_key(|level| level.level()));
        assert!(FaultLevel::OF_FAULTS.is_sorted() && FaultLevel::NormalNPU < FaultLevel::NotHandleFault);
        assert_eq!(FaultLevel::of(Level::Reboot, false), FaultLevel::SeparateNPU);
    }
}
