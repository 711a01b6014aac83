//! A reboot for the faults that need one: cordon, drain, hand over, and check after the boot.

use std::{collections::BTreeMap, ops::ControlFlow};

use serde::{Deserialize, Serialize};

use super::{
    Care, Ids, POLL_PAUSE, Wish,
    eviction::{self, Evictions},
    facts::{Facts, Need},
    isolation::{Budget, Mark},
    turn::{self, Inquiry, Order, Turn},
};
use crate::{
    DeviceId, Devices, Holder, Milestone, Occupancy, Outcome, RebootView, RecoveryId, Repair, Scope, Tick,
    WaitingOn,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Reboot {
    pub id: RecoveryId,
    /// The history speaks of this one.
    first: DeviceId,
    culprits: Devices,
    stage: Stage,
    began: Tick,
    /// When it was last handed over. It is charged once.
    asked_at: Option<Tick>,
    evictions: Evictions,
    #[serde(skip)]
    pub failure: Option<String>,
    #[serde(skip)]
    is_asking: bool,
    #[serde(skip)]
    inquiry: Inquiry,
    #[serde(skip)]
    obstacle: Option<WaitingOn>,
    /// Since when a driver has read a device, after the boot.
    #[serde(skip)]
    seen_since: Option<Tick>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Stage {
    Draining,
    HandedOver,
    Checking,
}

enum End {
    Returned,
    CalledOff(&'static str),
    GaveUp(Devices, String),
}

type Flow = ControlFlow<End, WaitingOn>;

/// The devices whose faults ask for a reboot at least so surely.
fn in_need(turn: &Turn, least: Need) -> Devices {
    let is_allowed = turn.policy.reboots.is_some() && turn.policy.scope != Scope::Rehearsal;
    let needy = turn.facts.iter().filter(|(_, facts)| is_allowed && facts.reboot_need >= least);
    needy.map(|(id, _)| (*id).clone()).collect()
}

impl Reboot {
    /// The whole node is taken from the scheduler only with a slot.
    pub fn begin(turn: &mut Turn, budget: &Budget, ids: &mut Ids) -> Option<Self> {
        let (culprits, allowed) = (in_need(turn, Need::Sure), turn.policy.reboots?);
        turn.wait(&(&in_need(turn, Need::Unsure) - &culprits), &WaitingOn::Data);
        let first = culprits.first()?.clone();
        if budget.used_by_all(turn.now, allowed.window) >= allowed.attempts.into() {
            let (most, within) = (allowed.attempts, humantime::format_duration(allowed.window));
            let message = format!("It needs another reboot, and the node has had its {most} within {within}");
            let isolate = |id| Order::Mark(id, Mark::BudgetSpent, message.clone());
            turn.out.orders.extend(culprits.into_iter().map(isolate));
            return None;
        }
        if let Some(on) = turn.plead(Wish::Slot) {
            turn.wait(&culprits, &on);
            return None;
        }
        turn.note(&first, &culprits, Milestone::Draining);
        Some(Self {
            id: ids.next(),
            first,
            culprits,
            stage: Stage::Draining,
            began: turn.now,
            asked_at: None,
            evictions: Evictions::default(),
            failure: None,
            is_asking: false,
            inquiry: Inquiry::default(),
            obstacle: None,
            seen_since: None,
        })
    }

    /// Within one boot, it is asked for again only once the node is seen to be empty again.
    pub fn resume(&mut self, has_rebooted: bool) {
        let is_after_boot = has_rebooted || self.stage == Stage::Checking;
        self.stage = if is_after_boot { Stage::Checking } else { Stage::Draining };
    }

    pub fn view(&self, is_durable: bool) -> RebootView {
        RebootView { id: self.id, is_asked: self.is_asking && is_durable }
    }

    /// Returns whether it has ended.
    pub fn step(&mut self, turn: &mut Turn, is_resetting: bool, budget: &mut Budget) -> bool {
        turn.plead(Wish::Slot);
        let is_wanted = !in_need(turn, Need::Unsure).is_empty();
        // What was asked for may be on its way, and must not find new work.
        let may_come = self.asked_at.is_some_and(|at| !turn.has_passed(turn.waits().third_party, at));
        let flow = match (self.stage, self.failure.take()) {
            (Stage::Checking, _) => self.check(turn),
            (_, Some(cause)) => ControlFlow::Break(End::GaveUp(
                in_need(turn, Need::Unsure),
                format!("the reboot failed: {cause}"),
            )),
            _ if !is_wanted && !may_come => ControlFlow::Break(End::CalledOff("it is no longer wanted")),
            _ if !is_wanted => {
                turn.out.has_moved |= std::mem::replace(&mut self.stage, Stage::Draining) != Stage::Draining;
                self.hold(WaitingOn::Reboot)
            }
            (Stage::Draining, None) => self.drain(turn, is_resetting, budget),
            (Stage::HandedOver, None) => ControlFlow::Continue(WaitingOn::Reboot),
        };
        self.is_asking = self.stage == Stage::HandedOver;
        match flow {
            ControlFlow::Continue(on) => {
                let all = || turn.facts.keys().copied();
                let (fenced, waiting) = (all(), all());
                turn.care_for(fenced, Care::Fenced);
                turn.wait(waiting, &on);
                false
            }
            ControlFlow::Break(end) => {
                self.finish(turn, end);
                true
            }
        }
    }

    fn finish(&self, turn: &mut Turn, end: End) {
        let milestone = match end {
            End::Returned => Milestone::Returned { took: turn.now.since(self.began) },
            End::CalledOff(cause) => Milestone::RebootCalledOff { cause: cause.to_owned() },
            End::GaveUp(uncured, cause) => {
                let isolate = |id| Order::Mark(id, Mark::RepairFailed, cause.clone());
                turn.out.orders.extend(uncured.into_iter().map(isolate));
                Milestone::GaveUp { cause }
            }
        };
        turn.note(&self.first, &self.culprits, milestone);
    }

    /// A survey counts only if all else held from before it was asked for.
    fn hold(&mut self, on: WaitingOn) -> Flow {
        (self.inquiry, self.obstacle) = (Inquiry::default(), None);
        ControlFlow::Continue(on)
    }

    fn drain(&mut self, turn: &mut Turn, is_resetting: bool, budget: &mut Budget) -> Flow {
        if in_need(turn, Need::Sure).is_empty() {
            return self.hold(WaitingOn::Data);
        }
        let devices: Devices = turn.facts.keys().map(|id| (*id).clone()).collect();
        let around = turn.around;
        let drain = around.drain.as_ref().filter(|(id, _)| *id == self.id && turn.is_fenced(self.id));
        let Some((_, lodgers)) = drain else { return self.hold(WaitingOn::Fence) };
        let Some(holders) = turn.holders_of(&devices) else { return self.hold(WaitingOn::Holdings) };
        let by_id: BTreeMap<_, &Holder> = holders.into_iter().chain(lodgers).map(|it| (&it.id, it)).collect();
        let holders: Vec<&Holder> = by_id.into_values().collect();
        if !eviction::can_evict(&holders) {
            return self
                .hold(turn::names(&holders.into_iter().filter(|it| !it.is_evictable).collect::<Vec<_>>()));
        }
        if !holders.is_empty() {
            let on = self.evictions.ask(turn, &self.first, &self.culprits, &holders);
            return self.hold(on);
        }
        let obstacle = turn.plead(Wish::Slot).or(around.store_is_failing.then_some(WaitingOn::Store));
        if let Some(on) = obstacle.or(is_resetting.then_some(WaitingOn::Turn)) {
            return self.hold(on);
        }
        if let Some(on) = self.survey(turn) {
            return ControlFlow::Continue(on);
        }
        self.culprits.extend(in_need(turn, Need::Unsure));
        if self.asked_at.replace(turn.now).is_none() {
            let window = turn.policy.reboots.map(|it| it.window).unwrap_or_default();
            budget.charge_each(self.culprits.clone(), turn.now, window);
        }
        self.stage = Stage::HandedOver;
        turn.note(&self.first, &self.culprits, Milestone::Rebooting);
        self.hold(WaitingOn::Reboot)
    }

    /// None only in the pass that brings the answer that no work runs on any device.
    fn survey(&mut self, turn: &mut Turn) -> Option<WaitingOn> {
        let listed = turn.facts.iter().filter(|(_, facts)| facts.is_accelerator && facts.source.is_some());
        let devices: Devices = listed.map(|(id, _)| (*id).clone()).collect();
        if devices.is_empty() {
            return Some(WaitingOn::Data);
        }
        let Some(mut survey) = self.inquiry.survey(turn, &devices, POLL_PAUSE) else {
            return Some(self.obstacle.clone().unwrap_or(WaitingOn::Turn));
        };
        if let Outcome::Surveyed(answers) = &mut survey {
            // A client that only has the device open loses nothing by a reboot.
            let held = answers.values_mut().filter(|it| matches!(it, Occupancy::Held(_)));
            held.for_each(|it| *it = Occupancy::Idle);
        }
        self.obstacle = turn.obstacle(&devices, &survey);
        self.obstacle.clone()
    }

    fn check(&mut self, turn: &mut Turn) -> Flow {
        let is_ours = |facts: &Facts| !facts.reports.iter().any(|report| report.is_manual());
        let culprits: Vec<_> = turn.facts_of(&self.culprits).filter(|(_, facts)| is_ours(facts)).collect();
        if culprits.is_empty() {
            return ControlFlow::Break(End::CalledOff("a person has taken over"));
        }
        if !turn.facts.values().any(|facts| facts.is_readable) {
            self.seen_since = None;
            return ControlFlow::Continue(WaitingOn::Data);
        }
        let until = self.seen_since.get_or_insert(turn.now).plus(turn.waits().boot);
        let is_cured = |facts: &Facts| {
            facts.effects().repair != Repair::Reboot && (facts.is_readable || facts.source.is_none())
        };
        let uncured: Devices =
            culprits.into_iter().filter(|(_, facts)| !is_cured(facts)).map(|(id, _)| id.clone()).collect();
        if uncured.is_empty() {
            ControlFlow::Break(End::Returned)
        } else if turn.now < until {
            ControlFlow::Continue(WaitingOn::Boot { until })
        } else {
            ControlFlow::Break(End::GaveUp(uncured, "the reboot has not mended it".to_owned()))
        }
    }
}
