//! Limits how often a device is repaired.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::pass::{LedgerChange, Pass};
use crate::{DeviceId, Devices, Mark, Tick};

/// When each device's faults led to a repair. Time with the node switched off does not count.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Budget(BTreeMap<DeviceId, Vec<Tick>>);

impl Budget {
    pub fn used(&self, device: &DeviceId, now: Tick, window: Duration) -> usize {
        self.0.get(device).into_iter().flatten().filter(|at| now.since(**at) < window).count()
    }

    /// What several devices were charged at once counts once.
    pub fn used_by_all(&self, now: Tick, window: Duration) -> usize {
        self.0.values().flatten().filter(|at| now.since(**at) < window).collect::<BTreeSet<_>>().len()
    }

    /// The devices that are charged: those whose own faults need the reset. An operator's reset is free.
    fn payers(pass: &Pass, group: &Devices) -> Devices {
        let mut payers = pass.in_need(group);
        payers.retain(|id| pass.facts.get(id).is_some_and(|facts| !facts.has(Mark::ResetAsked)));
        payers
    }

    /// Isolates the devices that would need one reset too many, and says whether there were any.
    pub fn enforce(&self, pass: &mut Pass, group: &Devices) -> bool {
        let (most, window) = (pass.policy.attempts, pass.policy.window);
        let mut spent = Self::payers(pass, group);
        spent.retain(|id| self.used(id, pass.now, window) >= most.into());
        for id in &spent {
            let within = humantime::format_duration(window);
            let message = format!("It needs another reset, and has had its {most} within {within}");
            pass.out.ledger_changes.push(LedgerChange::Mark(id.clone(), Mark::BudgetSpent, message));
        }
        !spent.is_empty()
    }

    /// An operator's reset is free, but must not cause evictions for a device that has spent its budget.
    pub fn may_evict(&self, pass: &Pass, group: &Devices) -> bool {
        let is_spent = |id| self.used(id, pass.now, pass.policy.window) >= pass.policy.attempts.into();
        pass.facts_of(group).any(|(id, it)| it.stops_job && !(it.has(Mark::ResetAsked) && is_spent(id)))
    }

    /// Returns the devices that were charged.
    pub fn charge(&mut self, pass: &Pass, group: &Devices) -> Devices {
        let payers = Self::payers(pass, group);
        self.charge_each(payers.clone(), pass.now, pass.policy.window);
        payers
    }

    pub fn charge_each(&mut self, payers: Devices, now: Tick, window: Duration) {
        for id in payers {
            let attempts = self.0.entry(id).or_default();
            attempts.retain(|at| now.since(*at) < window);
            attempts.push(now);
        }
    }

    pub fn refund(&mut self, group: &Devices, charged_at: Tick) {
        for id in group {
            self.0.get_mut(id).map(|attempts| attempts.pop_if(|at| *at == charged_at));
        }
    }

    pub fn refill(&mut self, device: &DeviceId) {
        self.0.remove(device);
    }
}
