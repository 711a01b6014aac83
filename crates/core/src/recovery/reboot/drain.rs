//! All that must hold before a reboot is asked for: a sure cause, a cordon, no pod, a slot and no process.

use std::{collections::BTreeMap, ops::ControlFlow};

use super::{End, Flow, Reboot, Stage, accelerators, give_up, in_need};
use crate::{
    DeviceId, DeviceOp, Devices, Holder, Milestone, Occupancy, Outcome, WaitingOn,
    recovery::{
        POLL_PAUSE, Permit, eviction,
        facts::Need,
        foresight::Foresight,
        isolation::{Budget, Mark},
        pass::{self, Pass},
        survey::Answers,
    },
};

impl Reboot {
    /// A survey counts only if all else held from before it was asked for.
    pub(super) fn hold(&mut self, on: WaitingOn) -> Flow {
        (self.survey, self.obstacle, self.unanswered_since) = Default::default();
        self.busy_since = None;
        ControlFlow::Continue(on)
    }

    pub(super) fn drain(&mut self, pass: &mut Pass, is_resetting: bool, budget: &mut Budget) -> Flow {
        if pass.observed.reboot_obstacle.is_some() && !self.may_come(pass) {
            return ControlFlow::Break(End::CalledOff("it could not be asked for"));
        }
        let was_harmless = self.is_harmless();
        let flow = if in_need(pass, Need::Sure).is_empty() {
            self.doubt(pass)
        } else {
            self.doubted_since = None;
            let held = self.empty(pass).or_else(|| last_obstacle(pass, is_resetting).map(|on| self.hold(on)));
            held.unwrap_or_else(|| self.hand_over(pass))
        };
        // Or a fault that comes and goes would drain the node without end.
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

    /// A whole node does not stay cordoned on a blind source's word. That may even wait for the cordon to go.
    fn doubt(&mut self, pass: &Pass) -> Flow {
        let since = *self.doubted_since.get_or_insert(pass.now);
        if pass.has_passed(pass.waits().boot, since) && !self.may_come(pass) {
            return ControlFlow::Break(End::CalledOff("no source confirms the fault"));
        }
        self.hold(WaitingOn::Data)
    }

    /// None once the node is cordoned, and all that must leave it have left.
    fn empty(&mut self, pass: &mut Pass) -> Option<Flow> {
        let devices = accelerators(pass);
        let drain = pass
            .observed
            .drain
            .as_ref()
            .filter(|(id, _)| *id == self.id && pass.is_fenced(&devices, self.id));
        let Some((_, pods_to_drain)) = drain else { return Some(self.hold(WaitingOn::Fence)) };
        let Some(holders) = pass.holders_of(&devices) else { return Some(self.hold(WaitingOn::Allocations)) };
        let by_id: BTreeMap<_, &Holder> =
            holders.into_iter().chain(pods_to_drain).map(|it| (&it.id, it)).collect();
        let mut holders: Vec<&Holder> = by_id.into_values().collect();
        if !eviction::can_evict(&holders) {
            holders.retain(|it| !it.is_evictable);
            return Some(self.hold(pass::names(&holders)));
        }
        (!holders.is_empty()).then(|| self.evict(pass, &holders))
    }

    fn evict(&mut self, pass: &mut Pass, holders: &[&Holder]) -> Flow {
        let devices = to_survey(pass);
        let Some(survey) = self.foresight.survey(pass, None, &devices, holders) else {
            return self.hold(if devices.is_empty() { WaitingOn::Data } else { WaitingOn::Turn });
        };
        if let Some(on) = obstacle(pass, survey) {
            (self.survey, self.obstacle) = Default::default();
            return self.await_devices(pass, on);
        }
        let on = self.evictions.ask(pass, &self.first, &self.culprits, holders);
        self.hold(on)
    }

    fn hand_over(&mut self, pass: &mut Pass) -> Flow {
        let devices = to_survey(pass);
        if devices.is_empty() {
            return ControlFlow::Continue(WaitingOn::Data);
        }
        let Some(survey) = self.survey.poll(pass, None, &devices, POLL_PAUSE, DeviceOp::Survey) else {
            return ControlFlow::Continue(self.obstacle.clone().unwrap_or(WaitingOn::Turn));
        };
        self.obstacle = obstacle(pass, survey);
        if let Some(on) = self.obstacle.clone() {
            return self.await_devices(pass, on);
        }
        self.culprits.extend(in_need(pass, Need::Unsure));
        self.is_repeat = self.may_come(pass);
        (self.stage, self.asked_at) = (Stage::HandedOver, Some(pass.now));
        pass.note(&self.first, &self.culprits, Milestone::Rebooting);
        self.hold(WaitingOn::Reboot)
    }

    /// A process is waited for, but not for ever with a slot, nor a driver that cannot say whether there is one.
    fn await_devices(&mut self, pass: &Pass, on: WaitingOn) -> Flow {
        let is_busy = pass.policy.has_brake && matches!(on, WaitingOn::Processes { .. });
        self.busy_since = is_busy.then(|| self.busy_since.unwrap_or(pass.now));
        let has_lasted = self.busy_since.is_some_and(|since| pass.has_passed(pass.waits().patience, since));
        if has_lasted && !self.may_come(pass) {
            return ControlFlow::Break(End::HeldUp(HoldUp { foresight: Foresight::default(), on }));
        }
        let WaitingOn::UnknownUse { cause, .. } = &on else {
            self.unanswered_since = None;
            return ControlFlow::Continue(on);
        };
        let since = *self.unanswered_since.get_or_insert(pass.now);
        if pass.has_passed(pass.waits().patience, since) && !self.may_come(pass) {
            return give_up(pass, format!("it needs a reboot, which is not safe: {cause}"));
        }
        ControlFlow::Continue(on)
    }
}

/// Watches the processes for which a reboot gave its slot back. It is not stored.
#[derive(Clone, Debug)]
pub(in crate::recovery) struct HoldUp {
    foresight: Foresight,
    on: WaitingOn,
}

impl HoldUp {
    /// None once no process would outlast a drain.
    pub(super) fn obstacle(&mut self, pass: &mut Pass) -> Option<WaitingOn> {
        let devices = to_survey(pass);
        let holders = pass.holders_of(&devices).unwrap_or_default();
        if let Some(survey) = self.foresight.survey(pass, None, &devices, &holders) {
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
