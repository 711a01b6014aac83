//! What a reset does about its group's holders: it evicts them, waits for them, or steps back.

use super::{
    Reset,
    gate::{Condition, call_off},
    stage::Flow,
};
use crate::{
    Holder, Permit, WaitingOn,
    recovery::shared::{Budget, Pass, can_evict},
};

impl Reset {
    /// Checks that the group has no holder, except the job that has `yielded` it.
    pub(super) fn has_no_holder(
        &mut self,
        pass: &mut Pass,
        yielded: Option<&Holder>,
        budget: &mut Budget,
    ) -> Condition {
        let Some(mut holders) = pass.holders_of(&self.group) else {
            return Err(self.wait(WaitingOn::Allocations));
        };
        // Another allocator may have given the job more of the group than it was told about.
        let was_told = |job: &Holder, it: &Holder| {
            job.id == it.id && (&it.devices & &self.group).is_subset(&job.devices)
        };
        holders.retain(|holder| !yielded.is_some_and(|job| was_told(job, holder)));
        if holders.is_empty() {
            return Ok(());
        }
        let has_cause = if self.has_evicted() {
            pass.facts_of(&self.group).any(|(_, facts)| facts.stops_job)
        } else {
            budget.may_evict(pass, &self.group)
        };
        Err(if self.evictions.is_some() && has_cause && can_evict(&holders) {
            self.evict(pass, &holders, budget)
        } else if self.may_back_off(pass) {
            call_off("the group has a holder")
        } else {
            self.wait(WaitingOn::holders(&holders))
        })
    }

    fn evict(&mut self, pass: &mut Pass, holders: &[&Holder], budget: &mut Budget) -> Flow {
        if let Some(on) = self.gate.eviction_check.before_eviction(pass, &self.group, holders) {
            // A check that has not answered yet is no reason to back off.
            return match on {
                on if on == WaitingOn::Turn || !self.may_back_off(pass) => self.wait(on),
                WaitingOn::Protected(_) | WaitingOn::Grace { .. } => call_off("a job may stay for now"),
                _ => call_off("the reset could not run"),
            };
        }
        if self.may_back_off(pass) && pass.request(Permit::Slot).is_some() {
            return call_off("the fleet's brake does not allow it");
        }
        let had_evicted = self.has_evicted();
        let Some(evictions) = self.evictions.as_mut().filter(|_| pass.is_fenced(&self.group, self.id)) else {
            return self.wait(WaitingOn::Fence);
        };
        let on = evictions.ask(pass, &self.culprit, &self.group, holders);
        if self.is_untouched() && self.has_evicted() && !had_evicted {
            self.prepaid = budget.charge(pass, &self.group);
        }
        self.wait(on)
    }
}
