//! Recovery: a ladder for each job with a fault, a reset for each group that needs one, and a reboot.
//!
//! Every pass looks at the present facts and moves each recovery by at most one stage. What a recovery
//! wants of the world is in the snapshot (fences, notices, evictions) or is a [`crate::Task`].

mod allocators;
mod blockage;
mod brake;
mod eviction;
pub(crate) mod facts;
mod foresight;
mod idle;
mod isolation;
mod job;
mod milestone;
mod notice;
mod pass;
mod pause_backoff;
mod reboot;
mod reread;
mod reset;
mod slot;
mod survey;
mod terms;
mod waiting;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};

pub(crate) use self::pass::{LedgerChange, Results};
use self::{
    blockage::SourcesToStop,
    facts::{AllFacts, Facts, Need},
    idle::IdleWatch,
    isolation::{Budget, Probation},
    job::JobRecovery,
    notice::Outbox,
    pass::{Observed, Pass, Tasks},
    reboot::Reboot,
    reset::{OtherRecoveries, Reset},
    slot::SlotHolders,
};
pub use self::{
    brake::{BrakeReply, BrakeRequest, Permit},
    isolation::Mark,
    milestone::Milestone,
    notice::{Notice, Progress, RankNotice, Step},
    terms::{
        Allocations, Coverage, Fence, Group, Holder, Job, Method, RebootBudget, RecoveryPolicy, Scope, Task,
        Update, Waits, Work,
    },
    waiting::WaitingOn,
};
use crate::{
    DeviceId, Devices, HolderId, Places, RecoveryId, RecoveryView, Repair, SourceName, Tick, printable,
};

/// Between two questions to a driver, while a job or a fenced group waits for the answer.
const POLL_PAUSE: Duration = Duration::from_millis(500);
/// After the first verdict, the holders are waited for this long before a job's fault is shown as one.
const HOLDERS_WITHIN: Duration = Duration::from_secs(5);

/// What recovery wants the scheduler to know of a device, beyond its faults. The later wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SchedulingHold {
    /// Just after a start: it may turn out to be `Tolerated`, so a first word on it should wait.
    Undecided,
    /// New work should go elsewhere, so that its group becomes idle. None is refused.
    Draining,
    /// No new work may start on it.
    Fenced,
    /// As `Fenced`, but it is shown as healthy while its job holds it.
    Tolerated,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
struct Ids(RecoveryId);

impl Ids {
    fn next(&mut self) -> RecoveryId {
        self.0 = RecoveryId(self.0.0 + 1);
        self.0
    }
}

/// Its serde form is stored, so it may only be added to.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Recovery {
    ids: Ids,
    jobs: Vec<JobRecovery>,
    resets: Vec<Reset>,
    outbox: Outbox,
    budget: Budget,
    /// Those whose recovery failed. They get no other while they have a fault or a reset.
    failed: BTreeSet<HolderId>,
    rehearsed: Devices,
    #[serde(default)]
    reboot: Option<Reboot>,
    #[serde(default)]
    reboot_budget: Budget,
    #[serde(default)]
    #[serde(rename = "unmended")]
    slot_holders: SlotHolders,
    #[serde(default)]
    pub sources_to_stop: SourcesToStop,
    #[serde(skip)]
    volatile: Volatile,
}

/// What a restart forgets.
#[derive(Clone, Debug, Default)]
struct Volatile {
    observed: Observed,
    tasks: Tasks,
    /// By the first device of the group.
    watches: BTreeMap<DeviceId, IdleWatch>,
    probations: BTreeMap<DeviceId, Probation>,
    hold_up: Option<reboot::HoldUp>,
    undecided_until: Tick,
    waiting: BTreeMap<DeviceId, WaitingOn>,
    hold: BTreeMap<DeviceId, SchedulingHold>,
    evictions: BTreeSet<HolderId>,
}

impl Recovery {
    pub fn resume(&mut self, now: Tick, has_rebooted: bool) {
        if has_rebooted {
            // The boot was a reset of every group. What it did not cure starts afresh, on the same budget.
            self.resets.clear();
            self.sources_to_stop = SourcesToStop::default();
            self.jobs.iter_mut().for_each(|job| job.doom("the node has rebooted"));
        }
        self.jobs.iter_mut().for_each(|job| job.resume(now));
        self.reboot.iter_mut().for_each(|reboot| reboot.resume(now, has_rebooted));
        self.outbox.doubt_deliveries();
        self.volatile = Volatile::default();
        self.await_first_verdict(now);
    }

    /// Returns whether something that is stored has changed.
    pub fn update(&mut self, now: Tick, update: Update, policy: &mut RecoveryPolicy) -> bool {
        let observed = &mut self.volatile.observed;
        match update {
            Update::ResetGroups { backend, groups } => _ = observed.groups.insert(backend, groups),
            Update::Waits(waits) => policy.waits = waits,
            Update::Allocations { allocator, .. } if !policy.allocators.contains_key(&allocator) => {}
            Update::Allocations { allocator, allocations } => {
                observed.allocators.update(allocator, allocations)
            }
            Update::Pausable(programs) => observed.pausable = Some(programs),
            Update::Durable(is_durable) => observed.store_is_failing = !is_durable,
            Update::BrakeReply(id, brake_reply) => observed.brake.update(now, id, brake_reply),
            Update::Refusals(refusals) => observed.refusals = refusals,
            Update::Drain(id, pods_to_drain) => observed.drain = Some((id, pods_to_drain)),
            Update::RebootObstacle(cause) => observed.reboot_obstacle = cause.as_deref().map(printable),
            Update::RebootFailed(id, cause) => {
                self.reboot
                    .iter_mut()
                    .filter(|it| it.id == id)
                    .for_each(|it| it.failure = Some(printable(&cause)));
            }
            Update::Answer(id, outcome) => self.volatile.tasks.take_answer(id, outcome),
            Update::Delivered(id) => return self.outbox.delivered(id, now),
            Update::Undeliverable(id, cause) => {
                let recovery = self.outbox.withdraw(id);
                let its_job = self.jobs.iter_mut().filter(|job| Some(job.id) == recovery);
                its_job.for_each(|job| job.doom(&printable(&cause)));
                return recovery.is_some();
            }
        }
        false
    }

    /// Whatever gives devices out cannot know their holders before it knows the devices.
    pub fn await_first_verdict(&mut self, now: Tick) {
        self.volatile.undecided_until = now.plus(HOLDERS_WITHIN);
    }

    pub fn count_reading(&mut self, source: &SourceName) {
        *self.volatile.observed.readings.entry(source.clone()).or_default() += 1;
    }

    pub fn refill_budget(&mut self, device: &DeviceId) {
        self.budget.refill(device);
        self.reboot_budget.refill(device);
    }

    pub fn attempts(&self, device: &DeviceId, now: Tick, policy: &RecoveryPolicy) -> usize {
        self.budget.used(device, now, policy.window)
    }

    pub fn take_tasks(&mut self) -> Vec<Task> {
        std::mem::take(&mut self.volatile.tasks.to_start)
    }

    pub fn is_in_flux(&self, device: &DeviceId) -> bool {
        self.resets.iter().any(|reset| reset.is_in_flux() && reset.group.contains(device))
    }

    pub fn hold(&self, device: &DeviceId) -> Option<SchedulingHold> {
        self.volatile.hold.get(device).copied()
    }

    pub fn waiting_on(&self, device: &DeviceId) -> Option<WaitingOn> {
        self.volatile.waiting.get(device).cloned()
    }

    pub fn group_of(&self, device: &DeviceId) -> Option<&Group> {
        self.volatile.observed.groups.values().flatten().find(|group| group.devices.contains(device))
    }

    pub fn view(&self) -> RecoveryView {
        // Nobody is asked to begin what a crash would make us forget.
        let is_durable = !self.volatile.observed.store_is_failing;
        let handed_over = self.resets.iter().filter(|reset| is_durable && reset.is_handed_over());
        let notices = self.outbox.standing().filter(|notice| is_durable || !notice.opens);
        RecoveryView {
            fences: self
                .resets
                .iter()
                .map(|reset| reset.id)
                .chain(self.reboot.as_ref().map(|it| it.id))
                .collect(),
            evictions: self.volatile.evictions.iter().filter(|_| is_durable).cloned().collect(),
            pauses_clients: self.resets.iter().any(Reset::pauses_clients),
            reboot: self.reboot.as_ref().map(|reboot| reboot.view(is_durable)),
            brake_request: self.volatile.observed.brake.brake_request(),
            notices: notices.cloned().collect(),
            handed_over: handed_over.map(|reset| reset.culprit().clone()).collect(),
            is_resetting: self.resets.iter().any(Reset::is_in_our_hands),
            is_under_way: !self.jobs.is_empty() || !self.resets.is_empty() || self.reboot.is_some(),
        }
    }

    /// Whether a pass over a node without faults would do nothing.
    pub fn is_at_rest(&self) -> bool {
        self.jobs.is_empty()
            && self.resets.is_empty()
            && self.reboot.is_none()
            && self.slot_holders.is_empty()
            && self.sources_to_stop.is_empty()
            && self.volatile.observed.brake.brake_request().is_none()
            && self.volatile.evictions.is_empty()
            && self.outbox.is_empty()
            && self.failed.is_empty()
            && self.rehearsed.is_empty()
            && self.volatile.waiting.is_empty()
    }

    pub fn pass(
        &mut self,
        now: Tick,
        policy: &RecoveryPolicy,
        facts: &AllFacts,
        removed: &Places,
    ) -> Results {
        let mut volatile = std::mem::take(&mut self.volatile);
        let (observed, tasks) = (&volatile.observed, &mut volatile.tasks);
        let is_rebooting = self.reboot.is_some();
        let mut pass =
            Pass { now, policy, observed, removed, facts, is_rebooting, tasks, out: Results::default() };
        pass.out.has_moved = self.outbox.expire(now, policy.waits.launcher);
        self.step_resets(&mut pass);
        if !pass.out.has_moved {
            self.step_reboot(&mut pass, &mut volatile.hold_up);
        }
        self.slot_holders.keep_slot(&mut pass, &self.resets, self.reboot.is_some());
        // A job must not act on facts that a reset's end is about to change.
        if !pass.out.has_moved {
            self.step_jobs(&mut pass);
        }
        if !pass.out.has_moved {
            self.watch_idle_groups(&mut pass, &mut volatile.watches);
            self.watch_probations(&mut pass, &mut volatile.probations);
            if now < volatile.undecided_until {
                self.mark_undecided(&mut pass);
            }
            for (id, facts) in facts.iter().filter(|(_, facts)| !facts.reports.is_empty()) {
                let on = reason_for_rest(&pass, facts);
                pass.wait([*id], &on);
            }
        }
        let blockages = volatile.observed.blockages.after(&pass);
        if !pass.out.has_moved {
            pass.out.has_moved = self.sources_to_stop.update(&pass);
        }
        let mut results = pass.out;
        if !results.has_moved {
            results.has_moved = volatile.observed.blockages.replace(blockages, now);
        }
        if !results.has_moved {
            volatile.tasks.end_pass();
            volatile.observed.brake.request(results.permit);
        }
        (volatile.waiting, volatile.hold) =
            (std::mem::take(&mut results.waiting), std::mem::take(&mut results.hold));
        volatile.observed.pause_backoff.add(
            now,
            policy.waits.clients,
            std::mem::take(&mut results.pause_backoff),
        );
        volatile.evictions = std::mem::take(&mut results.evictions);
        self.volatile = volatile;
        results
    }

    fn step_resets(&mut self, pass: &mut Pass) {
        let mut place = 0;
        while let Some(reset) = self.resets.get(place) {
            let job = self.jobs.iter().find(|job| Some(job.id) == reset.job);
            let vendors = pass.vendors_of(&reset.group);
            let same_vendor = || self.resets.iter().filter(|other| pass.vendors_of(&other.group) == vendors);
            let others = OtherRecoveries {
                yielded: job.filter(|job| job.has_yielded(&reset.group, &self.outbox)).map(|job| &job.holder),
                needs_network: job.is_some_and(JobRecovery::needs_network),
                another_is_calling: same_vendor().any(Reset::is_calling),
                are_clients_paused: same_vendor().any(Reset::pauses_clients),
            };
            if self.resets[place].step(pass, &others, &mut self.budget) {
                self.resets.remove(place);
            } else {
                place += 1;
            }
        }
    }

    fn step_reboot(&mut self, pass: &mut Pass, hold_up: &mut Option<reboot::HoldUp>) {
        let is_resetting = self.resets.iter().any(Reset::is_calling);
        match &mut self.reboot {
            None => self.reboot = Reboot::begin(pass, &self.reboot_budget, &mut self.ids, hold_up),
            Some(_) => {
                _ = self.reboot.take_if(|it| it.step(pass, is_resetting, &mut self.reboot_budget, hold_up))
            }
        }
    }

    fn step_jobs(&mut self, pass: &mut Pass) {
        let listings = pass.observed.allocators.listings();
        // A new recovery would tell the job to carry on while the last one's reset is still on its way.
        let is_in_reset = |devices| self.resets.iter().any(|reset| !reset.group.is_disjoint(devices));
        let may_forget = |id: &HolderId| {
            let mut own = listings.clone().filter(|holder| holder.id == *id);
            // The allocator that knows it as a job may be the one that has not reported yet.
            (own.clone().any(|it| it.job.is_some()) || pass.knows_holders(&Devices::new()))
                && own.all(|it| pass.worst(&it.devices).is_none() && !is_in_reset(&it.devices))
        };
        let forgotten = self.failed.extract_if(.., may_forget).count();
        pass.out.has_moved |= forgotten > 0;

        for holder in listings.filter(|_| pass.policy.scope == Scope::Jobs) {
            if !self.failed.contains(&holder.id) && self.jobs.iter().all(|job| job.holder.id != holder.id) {
                self.jobs.extend(JobRecovery::begin(pass, holder, &mut self.ids));
            }
        }
        self.jobs.retain_mut(|job| {
            let Some(end) = job.step(pass, &mut self.outbox, &mut self.resets, &mut self.ids) else {
                return true;
            };
            self.resets
                .iter_mut()
                .filter(|reset| reset.job == Some(job.id))
                .for_each(|reset| reset.job = None);
            self.failed.extend(matches!(end, job::End::Failed(_)).then(|| job.holder.id.clone()));
            false
        });
    }

    fn watch_idle_groups(&mut self, pass: &mut Pass, watches: &mut BTreeMap<DeviceId, IdleWatch>) {
        let is_cured =
            |id: &DeviceId| pass.facts.get(id).is_none_or(|facts| facts.curable().next().is_none());
        let cured = self.rehearsed.extract_if(.., is_cured).count();
        pass.out.has_moved |= cured > 0;

        let mut earlier = std::mem::take(watches);
        for group in pass.groups() {
            let need = pass.need(&group.devices);
            let is_taken = self.reboot.is_some()
                || self.resets.iter().any(|reset| !reset.group.is_disjoint(&group.devices));
            let Some(key) = group.devices.first().filter(|_| need != Need::None && !is_taken) else {
                continue;
            };
            if pass.policy.scope == Scope::Rehearsal {
                self.rehearse(pass, group);
                continue;
            }
            if group.devices.iter().any(|id| pass.out.hold.get(id) == Some(&SchedulingHold::Tolerated)) {
                let holders = pass.holders_of(&group.devices).filter(|holders| !holders.is_empty());
                let on = holders.map_or(WaitingOn::Allocations, |holders| pass::names(&holders));
                pass.wait(&pass.in_need(&group.devices), &on);
                continue;
            }
            let mut watch = earlier.remove(key).unwrap_or_default();
            if let Some(occasion) = watch.step(pass, group, &self.budget) {
                let reset = Reset::begin(pass, group, occasion, &mut self.ids);
                self.resets.extend(reset.map(|it| it.with_foresight(watch.foresight)));
            } else {
                watches.insert(key.clone(), watch);
            }
        }
    }

    fn rehearse(&mut self, pass: &mut Pass, group: &Group) {
        for (id, facts) in pass.facts_of(&group.devices).filter(|(_, facts)| facts.need == Need::Sure) {
            if self.rehearsed.insert(id.clone()) {
                pass.note(
                    id,
                    &group.devices,
                    Milestone::WouldReset {
                        idle_for: idle::tolerance(pass, group),
                        evicts: group.evicts && facts.stops_job,
                    },
                );
            }
        }
    }

    fn watch_probations(&self, pass: &mut Pass, probations: &mut BTreeMap<DeviceId, Probation>) {
        let mut earlier = std::mem::take(probations);
        for id in pass.facts.keys() {
            if Probation::applies(pass, id) && self.resets.iter().all(|reset| !reset.group.contains(id)) {
                let mut probation = earlier.remove(id).unwrap_or_default();
                probation.step(pass, id);
                probations.insert((*id).clone(), probation);
            }
        }
    }

    fn mark_undecided(&self, pass: &mut Pass) {
        for (id, _) in pass.facts.iter().filter(|(_, it)| it.worst().and_then(job::first_step).is_some()) {
            let device = Devices::from([(*id).clone()]);
            if pass.policy.scope == Scope::Jobs
                && !(pass.knows_holders(&device) && pass.knows_groups(&device))
            {
                pass.hold_back(&device, SchedulingHold::Undecided);
            }
        }
    }
}

/// Why nothing is under way for a faulty device.
fn reason_for_rest(pass: &Pass, facts: &Facts) -> WaitingOn {
    if facts.reports.iter().any(|report| report.is_manual()) {
        WaitingOn::Person
    } else if facts.effects().repair == Repair::Reboot {
        WaitingOn::Reboot
    } else if facts.has(Mark::RepairFailed) {
        WaitingOn::Repair
    } else if facts.need == Need::None {
        WaitingOn::Person
    } else if pass.policy.scope == Scope::Rehearsal {
        WaitingOn::Mode
    } else if !pass.observed.groups.contains_key(facts.vendor) {
        WaitingOn::Data
    } else {
        WaitingOn::Means
    }
}
