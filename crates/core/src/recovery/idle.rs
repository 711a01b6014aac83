//! Watches a faulty group that no job's recovery covers, and says when to reset it: once it has been idle for a
//! while, or at once if its holders are to be evicted.

use std::time::Duration;

use super::{
    reset::Trigger,
    shared::{Budget, EvictionCheck, Need, Pass, PendingTask, can_evict},
};
use crate::{Group, Mark, Permit, SchedulingHold, Tick, WaitingOn};

const SURVEY_PAUSE: Duration = Duration::from_secs(2);
/// A device that answers again may have lost its fault, and its source needs a moment to say so.
const READ_AGAIN_WITHIN: Duration = Duration::from_secs(10);

/// It is not stored: after a restart the group is watched afresh.
#[derive(Clone, Debug, Default)]
pub(super) struct IdleWatch {
    survey: PendingTask,
    obstacle: Option<WaitingOn>,
    idle_since: Option<Tick>,
    pub eviction_check: EvictionCheck,
}

/// How long the group's faults are given to clear by themselves.
pub(super) fn tolerance(pass: &Pass, group: &Group) -> Duration {
    let is_urgent =
        pass.facts_of(&group.devices).filter(|(_, it)| it.need != Need::None).any(|(_, facts)| {
            facts.has(Mark::ResetAsked)
                || facts.curable().any(|report| group.at_once_from.is_some_and(|level| report.level >= level))
        });
    if is_urgent { Duration::ZERO } else { pass.waits().idle }
}

impl IdleWatch {
    /// Says when the group's reset is due. The brake is asked first, so that it fences no healthy device.
    pub fn step(&mut self, pass: &mut Pass, group: &Group, budget: &Budget) -> Option<Trigger> {
        let holders = pass.holders_of(&group.devices).filter(|holders| !holders.is_empty());
        let leaving =
            holders.filter(|it| group.evicts && budget.may_evict(pass, &group.devices) && can_evict(it));
        let evicts = leaving.is_some();
        let obstacle = match leaving {
            Some(leaving) => {
                *self = Self { eviction_check: std::mem::take(&mut self.eviction_check), ..Self::default() };
                self.eviction_check.before_eviction(pass, &group.devices, &leaving)
            }
            None => self.obstacle(pass, group),
        };
        let on = match obstacle {
            Some(on) => on,
            None if !evicts && pass.is_asked_for(&group.devices) => return Some(Trigger::Idle),
            None if budget.enforce(pass, &group.devices) => WaitingOn::Turn,
            None => match pass.request(if evicts { Permit::Slot } else { Permit::IdleReset }) {
                Some(on) => on,
                None => return Some(if evicts { Trigger::Eviction } else { Trigger::Idle }),
            },
        };
        let may_come = on.leads_to_reset() && !matches!(on, WaitingOn::Data | WaitingOn::UnknownUse { .. });
        if let Some(hold) = group.drains.filter(|_| may_come && !budget.enforce(pass, &group.devices)) {
            let sound = &group.devices - &pass.in_need(&group.devices);
            pass.hold_back(&group.devices, SchedulingHold::Draining);
            pass.hold_back(&sound, hold);
            pass.wait(sound.iter().filter(|_| hold == SchedulingHold::Fenced), &on);
        }
        pass.keep_newcomers_off(&pass.in_need(&group.devices), &group.devices, &on);
        pass.wait(&pass.in_need(&group.devices), &on);
        None
    }

    fn obstacle(&mut self, pass: &mut Pass, group: &Group) -> Option<WaitingOn> {
        let held = match pass.holders_of(&group.devices) {
            _ if pass.need(&group.devices) != Need::Sure => Some(WaitingOn::Data),
            None => Some(WaitingOn::Allocations),
            Some(holders) => (!holders.is_empty()).then(|| WaitingOn::holders(&holders)),
        };
        if held.is_some() {
            *self = Self::default();
            return held;
        }
        if let Some(culprit) = pass.in_need(&group.devices).first()
            && let Some(survey) = self.survey.inspect(pass, culprit, &group.devices, SURVEY_PAUSE)
        {
            let was_silent = matches!(self.obstacle, Some(WaitingOn::UnknownUse { .. }));
            let from = if was_silent { pass.now.plus(READ_AGAIN_WITHIN) } else { pass.now };
            self.obstacle = pass.obstacle(&group.devices, &survey).filter(|it| pass.pausable(it).is_none());
            self.idle_since = self.obstacle.is_none().then(|| self.idle_since.unwrap_or(from));
        }
        let Some(since) = self.idle_since else {
            return Some(self.obstacle.clone().unwrap_or(WaitingOn::Turn));
        };
        let until = since.plus(tolerance(pass, group));
        (pass.now < until).then_some(WaitingOn::Clearing { until })
    }
}
