//! Fault levels, and what each means for the device, its job and its repair.

use std::fmt;

use serde::{Deserialize, Serialize};

/// How serious a fault is. The order serves sorting only: decisions come from [`Effects`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Level {
    Note,
    Degrade,
    Retry,
    Restart,
    ResetIdle,
    Reset,
    Reboot,
    Retire,
    Isolate,
}

/// What becomes of a job that is running on the device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum JobEffect {
    #[default]
    GoesOn,
    RepeatsRequest,
    Restarts,
    Stops,
}

/// What a machine can do about a fault. Whether a person is needed is a separate matter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Repair {
    #[default]
    None,
    Wait,
    ResetWhenIdle,
    Reset,
    Reboot,
}

/// The consequences of one level, or of several together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Effects {
    pub withdrawn: bool,
    pub job: JobEffect,
    pub repair: Repair,
    pub needs_person: bool,
}

impl Level {
    pub fn effects(self) -> Effects {
        let (job, repair) = match self {
            Level::Note | Level::Degrade | Level::Retire => (JobEffect::GoesOn, Repair::None),
            Level::Retry => (JobEffect::RepeatsRequest, Repair::Wait),
            Level::Restart => (JobEffect::Restarts, Repair::Wait),
            Level::ResetIdle => (JobEffect::GoesOn, Repair::ResetWhenIdle),
            Level::Reset => (JobEffect::Stops, Repair::Reset),
            Level::Reboot => (JobEffect::Stops, Repair::Reboot),
            Level::Isolate => (JobEffect::Stops, Repair::None),
        };
        Effects { withdrawn: self > Level::Degrade, job, repair, needs_person: self >= Level::Retire }
    }

    pub fn is_curable_by_reset(self) -> bool {
        matches!(self.effects().repair, Repair::Wait | Repair::ResetWhenIdle | Repair::Reset)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Level::Note => "note",
            Level::Degrade => "degrade",
            Level::Retry => "retry",
            Level::Restart => "restart",
            Level::ResetIdle => "reset-idle",
            Level::Reset => "reset",
            Level::Reboot => "reboot",
            Level::Retire => "retire",
            Level::Isolate => "isolate",
        }
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Levels combine column by column, so that none hides what another asks for.
impl FromIterator<Level> for Effects {
    fn from_iter<I: IntoIterator<Item = Level>>(levels: I) -> Self {
        levels.into_iter().map(Level::effects).fold(Effects::default(), |a, b| Effects {
            withdrawn: a.withdrawn || b.withdrawn,
            job: a.job.max(b.job),
            repair: a.repair.max(b.repair),
            needs_person: a.needs_person || b.needs_person,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retire_does_not_hide_a_reset() {
        let effects: Effects = [Level::Retire, Level::Reset, Level::Note].into_iter().collect();
        assert_eq!(
            effects,
            Effects { withdrawn: true, job: JobEffect::Stops, repair: Repair::Reset, needs_person: true }
        );
    }
}
