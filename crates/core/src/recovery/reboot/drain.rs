//! All that must hold before a reboot is asked for: a sure cause, a cordon, no pod, a slot and no process.

use std::ops::ControlFlow;

use super::{
    Reboot, in_need,
    lifecycle::{End, Flow, Stage, accelerators, all_to_evict, give_up},
};
use crate::{
    DeviceId, DeviceOp, Devices, Holder, Mark, Milestone, Occupancy, Outcome, Permit, Tick, WaitingOn,
    recovery::shared::{Answers, Budget, EvictionCheck, Need, POLL_PAUSE, Pass, Survey, can_evict},
};

/// What the drain remembers between passes. A restart clears it.
#[derive(Clone, Debug, Default)]
pub(super) struct Drain {
    eviction_check: EvictionCheck,
    survey: Survey,
    obstacle: Option<WaitingOn>,
    /// Since when no source has confirmed the fault.
    doubted_since: Option<Tick>,
    /// Since when a driver has not said whether work runs.
    unanswered_since: Option<Tick>,
    /// Since when only a process has held the reboot up.
    busy_since: Option<Tick>,
}

impl Reboot {
    /// Waits, and discards the survey: one counts only if every other condition held before it was requested.
    pub(super) fn wait(&mut self, on: WaitingOn) -> Flow {
        (self.drain.survey, self.drain.obstacle, self.drain.unanswered_since) = Default::default();
        self.drain.busy_since = None;
        ControlFlow::Continue(on)
    }

    pub(super) fn drain(&mut self, pass: &mut Pass, is_resetting: bool, budget: &mut Budget) -> Flow {
        if pass.observed.reboot_obstacle.is_some() && !self.may_still_reboot(pass) {
            return ControlFlow::Break(End::CalledOff("it could not be asked for"));
        }
        let was_harmless = self.is_harmless();
        let flow = if in_need(pass, Need::Sure).is_empty() {
            self.await_confirmation(pass)
        } else {
            self.drain.doubted_since = None;
            let held =
                self.remove_pods(pass).or_else(|| last_obstacle(pass, is_resetting).map(|on| self.wait(on)));
            held.unwrap_or_else(|| self.hand_over(pass))
        };
        // The first eviction or request costs an attempt, or a flapping fault would drain the node without end.
        if was_harmless && !self.is_harmless() {
            self.culprits.extend(in_need(pass, Need::Unsure));
            let window = pass.policy.reboots.map(|it| it.window).unwrap_or_default();
            budget.charge_each(self.culprits.clone(), pass.now, window);
        }
        flow
    }

    fn is_harmless(&self) -> bool {
        self.asked_at.is_none() && !self.evictions.has_begun()
    }

    /// Calls the reboot off if no source confirms the fault for `waits.boot`. The source may be unable to start
    /// while the node is cordoned.
    fn await_confirmation(&mut self, pass: &Pass) -> Flow {
        let since = *self.drain.doubted_since.get_or_insert(pass.now);
        if pass.has_passed(pass.boot_wait(&self.first), since) && !self.may_still_reboot(pass) {
            return ControlFlow::Break(End::CalledOff("no source confirms the fault"));
        }
        self.wait(WaitingOn::Data)
    }

    /// None once the node is cordoned, and all that must leave it have left.
    fn remove_pods(&mut self, pass: &mut Pass) -> Option<Flow> {
        let devices = accelerators(pass);
        let is_cordoned = pass.observed.drain.as_ref().is_some_and(|(id, _)| *id == self.id);
        if !is_cordoned || !pass.is_fenced(&devices, self.id) {
            return Some(self.wait(WaitingOn::Fence));
        }
        if pass.holders_of(&devices).is_none() {
            return Some(self.wait(WaitingOn::Allocations));
        }
        let mut holders = all_to_evict(pass);
        if !can_evict(&holders) {
            holders.retain(|it| !it.is_evictable);
            return Some(self.wait(WaitingOn::holders(&holders)));
        }
        match pass.give_notice(&in_need(pass, Need::Sure), &holders) {
            // A pod has come late, or its policy has changed. Such a wait keeps neither the cordon nor the slot.
            Some(WaitingOn::Protected(_) | WaitingOn::Grace { .. }) if !self.may_still_reboot(pass) => {
                return Some(ControlFlow::Break(End::CalledOff("a job may stay for now")));
            }
            Some(on) => return Some(self.wait(on)),
            None => {}
        }
        (!holders.is_empty()).then(|| self.evict(pass, &holders))
    }

    fn evict(&mut self, pass: &mut Pass, holders: &[&Holder]) -> Flow {
        let devices = to_survey(pass);
        let Some(survey) = self.drain.eviction_check.survey(pass, None, &devices, holders) else {
            return self.wait(if devices.is_empty() { WaitingOn::Data } else { WaitingOn::Turn });
        };
        if let Some(on) = obstacle(pass, survey) {
            (self.drain.survey, self.drain.obstacle) = Default::default();
            return self.await_devices(pass, on);
        }
        let on = self.evictions.ask(pass, &self.first, &self.culprits, holders);
        self.wait(on)
    }

    fn hand_over(&mut self, pass: &mut Pass) -> Flow {
        let devices = to_survey(pass);
        if devices.is_empty() {
            return ControlFlow::Continue(WaitingOn::Data);
        }
        let Some(survey) = self.drain.survey.poll(pass, None, &devices, POLL_PAUSE, DeviceOp::Survey) else {
            return ControlFlow::Continue(self.drain.obstacle.clone().unwrap_or(WaitingOn::Turn));
        };
        self.drain.obstacle = obstacle(pass, survey);
        if let Some(on) = self.drain.obstacle.clone() {
            return self.await_devices(pass, on);
        }
        self.culprits.extend(in_need(pass, Need::Unsure));
        self.is_repeat = self.may_still_reboot(pass);
        (self.stage, self.asked_at) = (Stage::HandedOver, Some(pass.now));
        pass.note(&self.first, &self.culprits, Milestone::Rebooting);
        self.wait(WaitingOn::Reboot)
    }

    /// Waits for the devices to be idle. After `waits.patience`, a process makes the reboot give its slot back,
    /// and a driver that does not answer makes it give up.
    fn await_devices(&mut self, pass: &Pass, on: WaitingOn) -> Flow {
        let is_busy = pass.policy.has_brake && matches!(on, WaitingOn::Processes { .. });
        self.drain.busy_since = is_busy.then(|| self.drain.busy_since.unwrap_or(pass.now));
        let has_lasted =
            self.drain.busy_since.is_some_and(|since| pass.has_passed(pass.waits().patience, since));
        if has_lasted && !self.may_still_reboot(pass) {
            return ControlFlow::Break(End::HeldUp(BlockingProcesses {
                eviction_check: EvictionCheck::default(),
                on,
            }));
        }
        let WaitingOn::UnknownUse { cause, .. } = &on else {
            self.drain.unanswered_since = None;
            return ControlFlow::Continue(on);
        };
        let since = *self.drain.unanswered_since.get_or_insert(pass.now);
        if pass.has_passed(pass.waits().patience, since) && !self.may_still_reboot(pass) {
            return give_up(pass, format!("it needs a reboot, which is not safe: {cause}"));
        }
        ControlFlow::Continue(on)
    }
}

/// Watches the processes for which a reboot gave its slot back. It is not stored.
#[derive(Clone, Debug)]
pub struct BlockingProcesses {
    eviction_check: EvictionCheck,
    on: WaitingOn,
}

impl BlockingProcesses {
    /// None once no process would outlast a drain.
    pub(super) fn obstacle(&mut self, pass: &mut Pass) -> Option<WaitingOn> {
        let devices = to_survey(pass);
        let holders = pass.holders_of(&devices).unwrap_or_default();
        if let Some(survey) = self.eviction_check.survey(pass, None, &devices, &holders) {
            self.on = obstacle(pass, survey).filter(|on| matches!(on, WaitingOn::Processes { .. }))?;
        }
        Some(self.on.clone())
    }
}

/// The accelerators that a driver lists, or none if no driver lists any. A vendor whose driver lists none
/// keeps its devices in the survey, where they count as unknown.
fn to_survey(pass: &Pass) -> Devices {
    let all = accelerators(pass);
    let listed: Devices =
        pass.facts_of(&all).filter(|(_, it)| it.source.is_some()).map(|(id, _)| id.clone()).collect();
    let vendors = pass.vendors_of(&listed);
    let unlisted = pass.facts_of(&all).filter(|(_, it)| !vendors.is_empty() && !vendors.contains(it.vendor));
    unlisted.map(|(id, _)| id.clone()).chain(listed).collect()
}

/// None only if every vendor's driver says that no work runs on its devices.
fn obstacle(pass: &Pass, answers: Answers) -> Option<WaitingOn> {
    answers.into_iter().find_map(|(devices, outcome)| obstacle_in(pass, &devices, outcome))
}

fn obstacle_in(pass: &Pass, devices: &Devices, mut survey: Outcome) -> Option<WaitingOn> {
    let was_reset = |id: &DeviceId| {
        let mut groups = pass.groups().filter(|group| group.devices.contains(id));
        groups.any(|group| pass.facts_of(&group.devices).any(|(_, facts)| facts.has(Mark::ResetFailed)))
    };
    if let Outcome::Surveyed(answers) = &mut survey {
        for (id, occupancy) in answers {
            match occupancy {
                // A client that only has the device open loses nothing by a reboot.
                Occupancy::Held(_) => *occupancy = Occupancy::Idle,
                // Our own reset took it down while it was idle. Any other may still have its processes.
                Occupancy::NotReady if was_reset(id) => *occupancy = Occupancy::Dropped,
                // It will never answer, and is often what the reboot is for.
                Occupancy::Unknown(_) if pass.facts.get(id).is_some_and(|facts| facts.is_lost) => {
                    *occupancy = Occupancy::Dropped;
                }
                _ => {}
            }
        }
    }
    pass.obstacle(devices, &survey)
}

fn last_obstacle(pass: &mut Pass, is_resetting: bool) -> Option<WaitingOn> {
    let store = pass.observed.store_is_failing.then_some(WaitingOn::Store);
    pass.request(Permit::Slot).or(store).or(is_resetting.then_some(WaitingOn::Turn))
}
