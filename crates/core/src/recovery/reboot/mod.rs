//! A reboot for the faults that need one: cordon, drain, hand over, and check after the boot.

mod drain;

use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};

pub(super) use self::drain::HoldUp;
use super::{
    Ids, Permit, SchedulingHold,
    eviction::Evictions,
    facts::{Facts, Need},
    foresight::Foresight,
    isolation::{Budget, Mark},
    pass::{self, LedgerChange, Pass},
    survey::Survey,
};
use crate::{DeviceId, Devices, Milestone, RebootView, RecoveryId, Repair, Tick, WaitingOn};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Reboot {
    pub id: RecoveryId,
    /// The history speaks of this one.
    first: DeviceId,
    culprits: Devices,
    stage: Stage,
    began: Tick,
    /// When a request was last made or taken back.
    asked_at: Option<Tick>,
    evictions: Evictions,
    /// The culprits that a reset has failed to cure. If the reboot fails too, no other reset follows.
    #[serde(default)]
    after_reset: Devices,
    #[serde(skip)]
    foresight: Foresight,
    #[serde(skip)]
    pub failure: Option<String>,
    #[serde(skip)]
    is_asking: bool,
    /// The last request was made while an earlier one might still take effect.
    #[serde(skip)]
    is_repeat: bool,
    #[serde(skip)]
    survey: Survey,
    #[serde(skip)]
    obstacle: Option<WaitingOn>,
    /// Since when no source has confirmed the fault.
    #[serde(skip)]
    doubted_since: Option<Tick>,
    /// Since when the driver has not said whether work runs.
    #[serde(skip)]
    unanswered_since: Option<Tick>,
    /// Since when only a process has held it up.
    #[serde(skip)]
    busy_since: Option<Tick>,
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
    /// Only a person can end the processes in its way, and other nodes may need the slot meanwhile.
    HeldUp(HoldUp),
    GaveUp(Devices, String),
}

type Flow = ControlFlow<End, WaitingOn>;

/// The devices whose faults ask for a reboot at least so surely.
pub(super) fn in_need(pass: &Pass, least: Need) -> Devices {
    let needy = pass.facts.iter().filter(|(_, facts)| pass.may_reboot() && facts.reboot_need >= least);
    needy.map(|(id, _)| (*id).clone()).collect()
}

fn accelerators(pass: &Pass) -> Devices {
    pass.facts.iter().filter(|(_, facts)| facts.is_accelerator).map(|(id, _)| (*id).clone()).collect()
}

fn give_up(pass: &Pass, cause: String) -> Flow {
    ControlFlow::Break(End::GaveUp(in_need(pass, Need::Unsure), cause))
}

/// Waiting for a job that cannot be evicted needs neither a slot nor a cordon.
fn lasting_holders(pass: &Pass) -> Option<WaitingOn> {
    let mut holders = pass.holders_of(&accelerators(pass))?;
    holders.retain(|holder| !holder.is_evictable);
    (!holders.is_empty()).then(|| pass::names(&holders))
}

impl Reboot {
    /// The whole node is taken from the scheduler only with a slot.
    pub fn begin(
        pass: &mut Pass,
        budget: &Budget,
        ids: &mut Ids,
        hold_up: &mut Option<HoldUp>,
    ) -> Option<Self> {
        hold_up.take_if(|_| in_need(pass, Need::Unsure).is_empty());
        let (culprits, allowed) = (in_need(pass, Need::Sure), pass.policy.reboots?);
        pass.wait(&(&in_need(pass, Need::Unsure) - &culprits), &WaitingOn::Data);
        let first = culprits.first()?.clone();
        if budget.used_by_all(pass.now, allowed.window) >= allowed.attempts.into() {
            let (most, within) = (allowed.attempts, humantime::format_duration(allowed.window));
            let message = format!("It needs another reboot, and the node has had its {most} within {within}");
            let isolate = |id| LedgerChange::Mark(id, Mark::BudgetSpent, message.clone());
            pass.out.orders.extend(culprits.into_iter().map(isolate));
            return None;
        }
        let store = pass.observed.store_is_failing.then_some(WaitingOn::Store);
        let obstacle = pass.observed.reboot_obstacle.clone().map(WaitingOn::Objection);
        let obstacle = obstacle.or_else(|| lasting_holders(pass)).or_else(|| {
            let on = hold_up.as_mut()?.obstacle(pass);
            hold_up.take_if(|_| on.is_none());
            on
        });
        if let Some(on) = obstacle.or_else(|| pass.request(Permit::Slot)).or(store) {
            pass.wait(&culprits, &on);
            return None;
        }
        pass.note(&first, &culprits, Milestone::Draining);
        Some(Self {
            id: ids.next(),
            first,
            culprits,
            stage: Stage::Draining,
            began: pass.now,
            asked_at: None,
            evictions: Evictions::default(),
            after_reset: Devices::new(),
            foresight: Foresight::default(),
            failure: None,
            is_asking: false,
            is_repeat: false,
            survey: Survey::default(),
            obstacle: None,
            doubted_since: None,
            unanswered_since: None,
            busy_since: None,
            seen_since: None,
        })
    }

    /// Within one boot, it is asked for again only once the node is seen to be empty again.
    pub fn resume(&mut self, now: Tick, has_rebooted: bool) {
        // The request may have stood for as long as the agent was away.
        self.asked_at = self.asked_at.map(|_| now);
        let is_after_boot = has_rebooted || self.stage == Stage::Checking;
        self.stage = if is_after_boot { Stage::Checking } else { Stage::Draining };
    }

    pub fn view(&self, is_durable: bool) -> RebootView {
        RebootView { id: self.id, is_asked: self.is_asking && is_durable }
    }

    /// Returns whether it has ended.
    pub fn step(
        &mut self,
        pass: &mut Pass,
        is_resetting: bool,
        budget: &mut Budget,
        hold_up: &mut Option<HoldUp>,
    ) -> bool {
        let is_cleared = pass.request(Permit::Slot).is_none() && !pass.observed.store_is_failing;
        let is_wanted = !in_need(pass, Need::Unsure).is_empty();
        for (id, _) in pass.facts.iter().filter(|(_, facts)| facts.has(Mark::ResetFailed)) {
            pass.out.has_moved |= self.stage != Stage::Checking && self.after_reset.insert((*id).clone());
        }
        // Whoever has the request may act on it hours later, when the brake no longer allows that.
        if self.stage == Stage::HandedOver && !(is_wanted && is_cleared) {
            (self.stage, self.asked_at) = (Stage::Draining, Some(pass.now));
            pass.out.has_moved = true;
        }
        let flow = match (self.stage, self.failure.take()) {
            (Stage::Checking, _) => self.check(pass),
            // It may have been refused because the reboot is under way.
            (_, Some(cause)) if self.is_repeat && self.may_come(pass) => {
                self.failure = Some(cause);
                self.hold(WaitingOn::Reboot)
            }
            (_, Some(cause)) => give_up(pass, format!("the reboot failed: {cause}")),
            (Stage::HandedOver, None) => ControlFlow::Continue(WaitingOn::Reboot),
            _ if is_wanted => self.drain(pass, is_resetting, budget),
            _ if self.may_come(pass) => self.hold(WaitingOn::Reboot),
            _ => ControlFlow::Break(End::CalledOff("it is no longer wanted")),
        };
        self.is_asking = self.stage == Stage::HandedOver;
        match flow {
            ControlFlow::Continue(on) => {
                let all = || pass.facts.keys().copied();
                let (fenced, waiting) = (all(), all());
                pass.hold_back(fenced, SchedulingHold::Fenced);
                pass.wait(waiting, &on);
                false
            }
            ControlFlow::Break(end) => {
                if let End::HeldUp(it) = &end {
                    *hold_up = Some(it.clone());
                }
                self.finish(pass, end);
                true
            }
        }
    }

    /// What was asked for may be on its way, and must not find new work.
    fn may_come(&self, pass: &Pass) -> bool {
        self.asked_at.is_some_and(|at| !pass.has_passed(pass.waits().patience, at))
    }

    fn finish(&self, pass: &mut Pass, end: End) {
        let milestone = match end {
            End::Returned => Milestone::Returned { took: pass.now.since(self.began) },
            End::CalledOff(cause) => Milestone::RebootCalledOff { cause: cause.to_owned() },
            End::HeldUp(_) => {
                Milestone::RebootCalledOff { cause: "a process outside the pods holds it up".to_owned() }
            }
            End::GaveUp(uncured, cause) => {
                let isolate = |id| LedgerChange::Mark(id, Mark::RepairFailed, cause.clone());
                pass.out.orders.extend(uncured.into_iter().map(isolate));
                Milestone::GaveUp { cause }
            }
        };
        pass.note(&self.first, &self.culprits, milestone);
    }

    fn check(&mut self, pass: &mut Pass) -> Flow {
        let is_ours = |facts: &Facts| !facts.reports.iter().any(|report| report.is_manual());
        let culprits: Vec<_> = pass.facts_of(&self.culprits).filter(|(_, facts)| is_ours(facts)).collect();
        if culprits.is_empty() {
            return ControlFlow::Break(End::CalledOff("a person has taken over"));
        }
        // One vendor's driver may come up long before another's.
        let is_up = |vendor| pass.facts.values().any(|facts| facts.vendor == vendor && facts.is_readable);
        if !culprits.iter().all(|(_, facts)| is_up(facts.vendor)) {
            self.seen_since = None;
            return ControlFlow::Continue(WaitingOn::Data);
        }
        let until = self.seen_since.get_or_insert(pass.now).plus(pass.waits().boot);
        let is_cured = |id: &DeviceId, facts: &Facts| {
            let stands = facts.effects().repair == Repair::Reboot
                || (self.after_reset.contains(id) && facts.has_repairable_fault());
            !stands && (facts.is_readable || facts.source.is_none())
        };
        let uncured: Devices = culprits
            .into_iter()
            .filter(|(id, facts)| !is_cured(id, facts))
            .map(|(id, _)| id.clone())
            .collect();
        if uncured.is_empty() {
            ControlFlow::Break(End::Returned)
        } else if pass.now < until {
            ControlFlow::Continue(WaitingOn::Boot { until })
        } else {
            ControlFlow::Break(End::GaveUp(uncured, "the reboot has not mended it".to_owned()))
        }
    }
}
