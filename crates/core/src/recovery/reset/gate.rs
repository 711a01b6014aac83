//! All that must hold before a reset call: a cause, a budget, a fence, the brake's leave, no holder and no process.

use std::ops::ControlFlow;

use super::{Call, Company, End, Flow, Reset, Stage};
use crate::{
    Channel, Errand, Method, Milestone, Occupancy, Outcome, Scope, Tick, WaitingOn, Work,
    recovery::{
        POLL_PAUSE, Wish,
        eviction::{self, Evictions},
        facts::Need,
        isolation::Budget,
        turn::{self, Inquiry, Turn},
    },
};

impl Reset {
    pub(super) fn pass_gate(
        &mut self,
        turn: &mut Turn,
        opens: Tick,
        company: &Company,
        budget: &mut Budget,
    ) -> Flow {
        let is_untouched = self.charged_at.is_none();
        let is_regrouped =
            turn.around.groups.is_some() && turn.groups().iter().all(|group| group.devices != self.group);
        let Some(method) = self.method().filter(|_| turn.policy.scope != Scope::Rehearsal && !is_regrouped)
        else {
            const CAUSE: &str = "the mode or the reset group has changed";
            return if is_untouched {
                ControlFlow::Break(End::CalledOff(CAUSE))
            } else {
                self.give_up(turn, CAUSE.into())
            };
        };
        self.pause.expire(turn);
        if company.is_rebooting {
            self.pause.end(turn);
            return if is_untouched {
                ControlFlow::Break(End::CalledOff("the node is to reboot"))
            } else {
                self.hold(WaitingOn::Reboot)
            };
        }
        // Devices that a reset has left down need the next one, whatever their faults.
        let need = if self.is_unbooted { Need::Sure } else { turn.need(&self.group) };
        match need {
            Need::None if is_untouched => {
                return ControlFlow::Break(End::CalledOff("it is no longer wanted"));
            }
            Need::None if turn.facts_of(&self.suspects).any(|(_, it)| it.curable().next().is_some()) => {
                return self.give_up(turn, "no further reset is wanted".to_owned());
            }
            Need::None => return self.enter(turn, Stage::Booting(Call::new(turn.now, false))),
            Need::Sure if is_untouched && budget.enforce(turn, &self.group) => {
                return self.hold(WaitingOn::Turn);
            }
            Need::Sure | Need::Unsure => {}
        }
        if !std::mem::replace(&mut self.is_announced, true) {
            turn.note(&self.culprit, &self.group, Milestone::Fenced);
        }
        // An idle group that turns out to be in use goes back into service until it is idle again.
        let has_evicted = self.evictions.as_ref().is_some_and(Evictions::has_begun);
        let may_back_off = is_untouched && self.job.is_none() && !has_evicted;
        // The fault was sure when the pause began, and its source may be among the paused.
        if (need == Need::Unsure && !self.pause.is_on()) || turn.around.groups.is_none() {
            if may_back_off && turn.has_passed(turn.waits().drain, opens) {
                return ControlFlow::Break(End::CalledOff("no source confirms the fault"));
            }
            return self.hold(WaitingOn::Data);
        }
        let Some(mut holders) = turn.holders_of(&self.group) else { return self.hold(WaitingOn::Holdings) };
        let yielded = company.yielded.filter(|_| method != Method::ThirdParty);
        holders.retain(|holder| yielded.is_none_or(|job| job.id != holder.id));
        let needs_leave = is_untouched && !turn.is_asked_for(&self.group);
        let brake = needs_leave.then(|| turn.plead(Wish::Leave)).flatten();
        if !holders.is_empty() {
            let may_evict = turn.stops_jobs(&self.group) && eviction::can_evict(&holders);
            if let Some(evictions) = self.evictions.as_mut().filter(|_| may_evict) {
                let on = if turn.is_fenced(self.id) {
                    evictions.ask(turn, &self.culprit, &self.group, &holders)
                } else {
                    WaitingOn::Fence
                };
                return self.hold(on);
            }
            if may_back_off {
                return ControlFlow::Break(End::CalledOff("the group has a holder"));
            }
            return self.hold(turn::names(&holders));
        }
        if let Some(on) = brake {
            if may_back_off {
                return ControlFlow::Break(End::CalledOff("the fleet's brake does not allow it"));
            }
            self.pause.end(turn);
            return self.hold(on);
        }
        if !turn.is_fenced(self.id) {
            return self.hold(WaitingOn::Fence);
        }
        if turn.around.store_is_failing {
            return self.hold(WaitingOn::Store);
        }
        if turn.now < opens || company.another_is_calling {
            return self.hold(WaitingOn::Turn);
        }

        if is_untouched && let Some(first) = turn.in_need(&self.group).pop_first() {
            self.culprit = first;
        }
        let Some(survey) = self.inquiry.inspect(turn, &self.culprit, &self.group, POLL_PAUSE) else {
            return ControlFlow::Continue(self.obstacle.clone().unwrap_or(WaitingOn::Turn));
        };
        self.obstacle = turn.obstacle(&self.group, &survey);
        match self.obstacle.clone() {
            None => self.call(turn, method, &survey, budget),
            Some(obstacle) if turn.pausable(&obstacle).is_some() => {
                if self.pause.meet(turn, &obstacle) {
                    turn.note(&self.culprit, &self.group, Milestone::PausingClients);
                }
                ControlFlow::Continue(obstacle)
            }
            Some(_) if may_back_off => ControlFlow::Break(End::CalledOff("the group is not idle")),
            Some(WaitingOn::UnknownUse { cause, .. } | WaitingOn::Objection(cause))
                if !is_untouched && turn.has_passed(turn.waits().drain, opens) =>
            {
                self.give_up(turn, format!("it needs another call, which is not safe: {cause}"))
            }
            Some(obstacle) => ControlFlow::Continue(obstacle),
        }
    }

    /// A survey counts only if all else held from before it was asked for.
    fn hold(&mut self, on: WaitingOn) -> Flow {
        (self.inquiry, self.obstacle) = (Inquiry::default(), None);
        ControlFlow::Continue(on)
    }

    fn call(&mut self, turn: &mut Turn, method: Method, survey: &Outcome, budget: &mut Budget) -> Flow {
        let in_need = turn.in_need(&self.group);
        if self.charged_at.is_none() {
            budget.charge(turn, &self.group);
            self.charged_at = Some(turn.now);
            self.suspects.clear();
            if let Outcome::Surveyed(answers) = survey {
                let gone = answers.iter().filter(|(id, it)| **it != Occupancy::Idle && !in_need.contains(id));
                self.absentees = gone.map(|(id, _)| id.clone()).collect();
            }
        }
        self.suspects.extend(in_need);
        self.calls += 1;
        turn.note(&self.culprit, &self.group, Milestone::Resetting { method });
        let channel = match method {
            Method::InBand => Channel::InBand,
            Method::OutOfBand => Channel::OutOfBand,
            Method::ThirdParty => return self.enter(turn, Stage::HandedOver { since: turn.now }),
        };
        let flow = self.enter(turn, Stage::Calling);
        let off_bus = self.group.iter().filter_map(|id| Some((id.clone(), turn.left_from(id)?)));
        let errand = Errand::Reset {
            culprit: self.culprit.clone(),
            group: self.group.clone(),
            off_bus: off_bus.collect(),
            channel,
        };
        self.inquiry.ask(turn, &self.culprit, Work::Errand(errand));
        flow
    }
}
