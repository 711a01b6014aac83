//! Lets jobs finish: holds a repair back for the holders that may not be evicted, or not yet.
//!
//! A repair waits here before it takes a slot of the brake, and one that has begun steps back to here.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    facts::{Facts, Need},
    pass::Pass,
};
use crate::{
    DeviceId, Devices, EvictionPolicy, Holder, HolderId, Milestone, Permit, SchedulingHold, Scope, Tick,
    WaitingOn,
};

/// A pod may ask for a notice of any length, and must not idle its neighbours' devices for all of it.
const KEPT_OFF_MAX: Duration = Duration::from_hours(24);

/// The eviction notices that have been given. Each stands for as long as a fault that it was given for.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct EvictionNotices(BTreeMap<HolderId, EvictionNotice>);

#[derive(Clone, Debug, Serialize, Deserialize)]
struct EvictionNotice {
    given: Tick,
    length: Duration,
    culprits: Devices,
}

impl EvictionNotices {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl EvictionNotice {
    fn end(&self) -> Tick {
        self.given.plus(self.length)
    }
}

impl<'a> Pass<'a> {
    /// Those that a drain would evict, as last reported.
    pub fn pods_to_drain(&self) -> &'a [Holder] {
        self.observed.drain.as_ref().map_or(&[], |(_, pods)| pods)
    }

    fn listings_of(&self, id: &HolderId) -> impl Iterator<Item = &'a Holder> + Clone {
        self.observed.allocators.listings().chain(self.pods_to_drain()).filter(move |it| it.id == *id)
    }

    /// Where the lists that have the holder differ, the one that protects it most counts.
    fn eviction_policy(&self, id: &HolderId) -> EvictionPolicy {
        let listings = self.listings_of(id);
        // A holder that is not evictable is listed with every device that it might have.
        let mut own = listings.clone().filter(|it| it.is_evictable).flat_map(|it| self.facts_of(&it.devices));
        let is_sound = !own.any(|(_, facts)| facts.stops_job || facts.reboot_need == Need::Sure);
        listings.map(|it| self.policy.evictions.policy(&it.protection, is_sound)).max().unwrap_or_default()
    }

    /// The holders that are owed a notice, each with its length.
    fn owed_notice<'b>(&self, holders: &[&'b Holder]) -> Vec<(&'b Holder, Duration)> {
        let with_length = |holder: &&'b Holder| match self.eviction_policy(&holder.id) {
            EvictionPolicy::AfterNotice(length) => Some((*holder, length)),
            EvictionPolicy::AtOnce | EvictionPolicy::Never => None,
        };
        holders.iter().filter_map(with_length).collect()
    }

    fn has_notice(&self, holder: &Holder, length: Duration) -> bool {
        self.eviction_notices.0.get(&holder.id).is_some_and(|notice| notice.length == length)
    }

    /// Why none of these may be evicted. None also if one has yet to be given its notice.
    pub fn protection(&self, holders: &[&Holder]) -> Option<WaitingOn> {
        let staying = holders.iter().filter(|it| self.eviction_policy(&it.id) == EvictionPolicy::Never);
        let staying: Vec<String> = staying.map(|it| it.name.clone()).collect();
        if !staying.is_empty() {
            return Some(WaitingOn::Protected(staying));
        }
        let (mut names, mut until) = (Vec::new(), self.now);
        for (holder, length) in self.owed_notice(holders) {
            let end = self.eviction_notices.0.get(&holder.id).filter(|it| it.length == length)?.end();
            names.extend((end > self.now).then(|| holder.name.clone()));
            until = until.max(end);
        }
        (!names.is_empty()).then_some(WaitingOn::Grace { holders: names, until })
    }

    /// Gives the notices that are owed, unless a holder stays in any case. None once all may be evicted.
    pub fn give_notice(&mut self, culprits: &Devices, holders: &[&Holder]) -> Option<WaitingOn> {
        let mut untold = self.owed_notice(holders);
        untold.retain(|(holder, length)| !self.has_notice(holder, *length));
        let on = self.protection(holders);
        if on.is_some() || untold.is_empty() {
            return on;
        }
        let Some(culprit) = culprits.first() else { return Some(WaitingOn::Data) };
        // A job may stop at its notice, so a brake that has stopped all repairs stops notices too.
        let store = self.observed.store_is_failing.then_some(WaitingOn::Store);
        if let Some(on) = self.request(Permit::IdleReset).or(store) {
            return Some(on);
        }
        for (holder, length) in untold {
            // A policy that has changed moves the notice's end, and not its start.
            let given = self.eviction_notices.0.get(&holder.id).map_or(self.now, |notice| notice.given);
            let notice = EvictionNotice { given, length, culprits: culprits.clone() };
            let left = notice.end().since(self.now);
            self.eviction_notices.0.insert(holder.id.clone(), notice);
            self.note(culprit, culprits, Milestone::NoticeGiven { holder: holder.name.clone(), left });
        }
        self.protection(holders)
    }

    /// Keeps new work off the repair's sound devices during its notices, and for the short wait after them. Each
    /// newcomer would be owed a notice of its own, and the repair might never begin.
    pub fn keep_newcomers_off(&mut self, culprits: &Devices, devices: &Devices, on: &WaitingOn) {
        let is_recent = |it: &EvictionNotice| {
            let has_just_ended = it.end() <= self.now && !self.has_passed(self.waits().patience, it.end());
            has_just_ended && !it.culprits.is_disjoint(culprits)
        };
        let is_due = match on {
            WaitingOn::Grace { until, .. } => until.since(self.now) <= KEPT_OFF_MAX,
            WaitingOn::Turn | WaitingOn::Brake(_) => self.eviction_notices.0.values().any(is_recent),
            _ => false,
        };
        // A device whose faults all name slices is still given out in its other slices.
        let is_in_service = |facts: &Facts| facts.reports.iter().all(|it| !it.slices.is_empty());
        let sound: Vec<&DeviceId> =
            self.facts_of(devices).filter(|(_, it)| is_in_service(it)).map(|(id, _)| id).collect();
        // After a false alarm on many nodes, pausing the brake gives their sound devices back.
        if is_due && !sound.is_empty() && self.request(Permit::IdleReset).is_none() {
            self.hold_back(sound.iter().copied(), SchedulingHold::Fenced);
            self.wait(sound, on);
        }
    }

    /// Takes back the notices whose faults have ended, and forgets the old ones of holders that have left.
    pub fn review_notices(&mut self) {
        for (id, notice) in std::mem::take(&mut self.eviction_notices.0) {
            let stands = self.policy.scope != Scope::Rehearsal
                && self.facts_of(&notice.culprits).any(|(_, it)| it.is_down || it.reboot_need != Need::None);
            let holder = self.listings_of(&id).next();
            // After a start nobody is listed yet.
            let is_known = self.observed.drain.is_some() && self.knows_holders(&Devices::new());
            let has_left =
                holder.is_none() && is_known && self.has_passed(self.waits().patience, notice.end());
            if stands && !has_left {
                self.eviction_notices.0.insert(id, notice);
                continue;
            }
            self.out.has_changed = true;
            let staying = holder.filter(|it| it.protection.namespace.is_some());
            if let Some((holder, culprit)) = staying.zip(notice.culprits.first()) {
                self.note(
                    culprit,
                    &notice.culprits,
                    Milestone::NoticeWithdrawn { holder: holder.name.clone() },
                );
            }
        }
    }
}
