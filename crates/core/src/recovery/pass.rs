//! One pass over the recoveries: what each may read, and where it puts what it wants done.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{
    Permit, SchedulingHold,
    allocators::Allocators,
    blockage::Blockages,
    brake::Brake,
    facts::{AllFacts, Facts, Need},
    isolation::Mark,
    pause_backoff::PauseBackoff,
};
use crate::{
    Client, Code, DeviceId, DeviceOp, Devices, Group, Holder, HolderId, Level, Milestone, Occupancy, Outcome,
    PciAddress, Places, RecoveryId, RecoveryPolicy, Scope, SourceName, Task, TaskId, Tick, Vendor, WaitingOn,
    Waits, Work,
};

/// What the world has told recovery since the agent started.
#[derive(Clone, Debug, Default)]
pub(super) struct Observed {
    pub groups: BTreeMap<Vendor, Vec<Group>>,
    pub allocators: Allocators,
    pub store_is_failing: bool,
    pub brake: Brake,
    pub refusals: BTreeMap<HolderId, String>,
    pub pausable: Option<BTreeSet<String>>,
    pub pause_backoff: PauseBackoff,
    pub blockages: Blockages,
    pub drain: Option<(RecoveryId, Vec<Holder>)>,
    pub reboot_obstacle: Option<String>,
    /// How many readings each source has given.
    pub readings: BTreeMap<SourceName, u64>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Tasks {
    last: TaskId,
    unanswered: BTreeSet<TaskId>,
    /// It lasts one pass, so nothing is ever decided on an old one.
    answer: Option<(TaskId, Outcome)>,
    pub to_start: Vec<Task>,
}

impl Tasks {
    pub fn take_answer(&mut self, id: TaskId, outcome: Outcome) {
        if self.unanswered.remove(&id) {
            self.answer = Some((id, outcome));
        }
    }

    pub fn end_pass(&mut self) {
        self.answer = None;
    }
}

/// A change that the ledger must make.
pub(crate) enum LedgerChange {
    Mark(DeviceId, Mark, String),
    Unmark(DeviceId, Mark),
    /// It was reset at this time, and has been read since.
    WasReset(DeviceId, Tick),
}

#[derive(Default)]
pub(crate) struct Results {
    pub orders: Vec<LedgerChange>,
    /// Each with the device that it is mainly about, and all that it concerns.
    pub milestones: Vec<(DeviceId, Devices, Milestone)>,
    /// Something that is stored has changed, and another pass may change more.
    pub has_moved: bool,
    pub(super) waiting: BTreeMap<DeviceId, WaitingOn>,
    pub(super) hold: BTreeMap<DeviceId, SchedulingHold>,
    pub(super) permit: Option<Permit>,
    pub(super) evictions: BTreeSet<HolderId>,
    pub(super) pause_backoff: Vec<i32>,
}

pub(super) struct Pass<'a> {
    pub now: Tick,
    pub policy: &'a RecoveryPolicy,
    pub observed: &'a Observed,
    pub facts: &'a AllFacts<'a>,
    /// Those that are off the bus, and no longer in the inventory.
    pub removed: &'a Places,
    pub is_rebooting: bool,
    pub tasks: &'a mut Tasks,
    pub out: Results,
}

impl<'a> Pass<'a> {
    pub fn waits(&self) -> Waits {
        self.policy.waits
    }

    pub fn has_passed(&self, wait: Duration, since: Tick) -> bool {
        self.now >= since.plus(wait)
    }

    /// Of those that the inventory still has.
    pub fn facts_of<'b>(
        &self,
        devices: &'b Devices,
    ) -> impl Iterator<Item = (&'b DeviceId, &'a Facts<'a>)> + use<'a, 'b> {
        let facts = self.facts;
        devices.iter().filter_map(move |id| Some((id, facts.get(id)?)))
    }

    pub fn need(&self, devices: &Devices) -> Need {
        self.facts_of(devices).map(|(_, facts)| facts.need).max().unwrap_or_default()
    }

    pub fn in_need(&self, devices: &Devices) -> Devices {
        self.facts_of(devices).filter(|(_, it)| it.need != Need::None).map(|(id, _)| id.clone()).collect()
    }

    pub fn worst(&self, devices: &Devices) -> Option<Level> {
        self.facts_of(devices).filter_map(|(_, facts)| facts.worst()).max()
    }

    pub fn codes(&self, device: &DeviceId) -> Vec<Code> {
        let codes: BTreeSet<&Code> =
            self.facts.get(device).iter().flat_map(|it| &it.codes).copied().collect();
        codes.into_iter().cloned().collect()
    }

    /// Where it was, if it has left the bus.
    pub fn left_from(&self, device: &DeviceId) -> Option<PciAddress> {
        self.facts.get(device).map_or_else(|| self.removed.get(device).copied(), |facts| facts.left_from)
    }

    pub fn readings_by(&self, source: &SourceName) -> u64 {
        self.observed.readings.get(source).copied().unwrap_or(0)
    }

    pub fn vendors_of(&self, devices: &Devices) -> BTreeSet<&'a Vendor> {
        self.facts_of(devices).map(|(_, facts)| facts.vendor).collect()
    }

    pub fn groups(&self) -> impl Iterator<Item = &'a Group> + use<'a> {
        self.observed.groups.values().flatten()
    }

    /// Whether the vendors of these devices have sent their groups.
    pub fn knows_groups(&self, devices: &Devices) -> bool {
        let groups = &self.observed.groups;
        !groups.is_empty() && self.facts_of(devices).all(|(_, facts)| groups.contains_key(facts.vendor))
    }

    /// Wishes it of the fleet's brake, and says why it is not granted.
    pub fn request(&mut self, permit: Permit) -> Option<WaitingOn> {
        let brake = self.policy.has_brake.then_some(&self.observed.brake)?;
        self.out.permit = self.out.permit.max(Some(permit));
        brake.obstacle(self.now, permit)
    }

    pub fn may_reboot(&self) -> bool {
        self.policy.reboots.is_some() && self.policy.scope != Scope::Rehearsal
    }

    pub fn stops_jobs(&self, devices: &Devices) -> bool {
        self.facts_of(devices).any(|(_, facts)| facts.stops_job)
    }

    /// Whether only a person can move the repair of these devices on.
    pub fn is_blocked<'b>(&self, devices: impl IntoIterator<Item = &'b DeviceId>) -> bool {
        devices.into_iter().any(|id| self.observed.blockages.has(id, self.now))
    }

    /// An operator's reset does not wait for the brake.
    pub fn is_asked_for(&self, devices: &Devices) -> bool {
        self.facts_of(devices).any(|(_, facts)| facts.has(Mark::ResetAsked))
    }

    /// The clients that the obstacle consists of, if a pause should remove them all.
    pub fn pausable<'b>(&self, obstacle: &'b WaitingOn) -> Option<&'b [Client]> {
        let WaitingOn::Clients { clients, .. } = obstacle else { return None };
        let has_label =
            |it: &Client| self.observed.pausable.as_ref().is_none_or(|names| names.contains(&it.name));
        let would_leave = |it: &Client| {
            it.is_pausable && has_label(it) && !self.observed.pause_backoff.has(self.now, it.pid)
        };
        (self.policy.can_pause_clients && clients.iter().all(would_leave)).then_some(clients)
    }

    /// The first reason given for a device stands.
    pub fn wait<'b>(&mut self, devices: impl IntoIterator<Item = &'b DeviceId>, on: &WaitingOn) {
        for id in devices {
            self.out.waiting.entry(id.clone()).or_insert_with(|| on.clone());
        }
    }

    pub fn hold_back<'b>(&mut self, devices: impl IntoIterator<Item = &'b DeviceId>, hold: SchedulingHold) {
        for id in devices {
            let held = self.out.hold.entry(id.clone()).or_insert(hold);
            *held = hold.max(*held);
        }
    }

    pub fn note(&mut self, about: &DeviceId, devices: &Devices, milestone: Milestone) {
        self.out.milestones.push((about.clone(), devices.clone(), milestone));
        self.out.has_moved = true;
    }

    /// Why a survey's outcome allows no reset, if it does not. Every device must be in this one answer.
    pub fn obstacle(&self, devices: &Devices, survey: &Outcome) -> Option<WaitingOn> {
        if let Outcome::Objected(objection) = survey {
            return Some(WaitingOn::Objection(objection.clone()));
        }
        let obstacles = devices.iter().filter_map(|id| {
            let occupancy = match survey {
                Outcome::Surveyed(answers) => answers.get(id).cloned(),
                Outcome::Failed(cause) | Outcome::Lost(cause) => Some(Occupancy::Unknown(cause.clone())),
                _ => None,
            };
            match occupancy.unwrap_or_else(|| Occupancy::Unknown("it was not asked".to_owned())) {
                it if it.allows_reset(self.left_from(id).is_some()) => None,
                Occupancy::Busy(pids) => Some(WaitingOn::Processes { device: id.clone(), pids }),
                Occupancy::Unknown(cause) => Some(WaitingOn::UnknownUse { device: id.clone(), cause }),
                Occupancy::NotReady => {
                    Some(WaitingOn::UnknownUse { device: id.clone(), cause: "it is not ready".to_owned() })
                }
                Occupancy::Held(clients) => Some(WaitingOn::Clients { device: id.clone(), clients }),
                Occupancy::Idle | Occupancy::Dropped => None,
            }
        });
        obstacles.min_by_key(|obstacle| self.pausable(obstacle).is_some())
    }
}

pub(super) fn names(holders: &[&Holder]) -> WaitingOn {
    WaitingOn::Holders(holders.iter().map(|holder| holder.name.clone()).collect())
}

/// One question at a time to a device's driver. It is not stored, and a new one forgets what was asked.
#[derive(Clone, Debug, Default)]
pub(super) struct PendingTask {
    asked: Option<TaskId>,
    again_at: Tick,
}

impl PendingTask {
    /// The answer, in the pass that brings it. Otherwise asks, if nothing is under way and it is time.
    pub fn poll(
        &mut self,
        pass: &mut Pass,
        about: &DeviceId,
        pause: Duration,
        work: impl FnOnce() -> Work,
    ) -> Option<Outcome> {
        if let Some(outcome) = self.answer(pass) {
            self.again_at = pass.now.plus(pause);
            return Some(outcome);
        }
        if self.is_under_way(pass) || pass.now < self.again_at {
            return None;
        }
        if self.ask(pass, about, work()) {
            return None;
        }
        self.again_at = pass.now.plus(pause);
        Some(Outcome::Failed("no driver lists the device".to_owned()))
    }

    pub fn inspect(
        &mut self,
        pass: &mut Pass,
        culprit: &DeviceId,
        group: &Devices,
        pause: Duration,
    ) -> Option<Outcome> {
        let op = || Work::DeviceOp(DeviceOp::Inspect { culprit: culprit.clone(), group: group.clone() });
        self.poll(pass, culprit, pause, op)
    }

    /// False if there is nobody to ask.
    pub fn ask(&mut self, pass: &mut Pass, about: &DeviceId, work: Work) -> bool {
        let Some(source) = pass.facts.get(about).and_then(|facts| facts.source) else { return false };
        self.ask_source(pass, source, work);
        true
    }

    pub fn ask_source(&mut self, pass: &mut Pass, source: &SourceName, work: Work) {
        let tasks = &mut *pass.tasks;
        tasks.last = TaskId(tasks.last.0 + 1);
        tasks.unanswered.insert(tasks.last);
        tasks.to_start.push(Task { id: tasks.last, source: source.clone(), work });
        self.asked = Some(tasks.last);
    }

    pub fn answer(&mut self, pass: &mut Pass) -> Option<Outcome> {
        pass.tasks.answer.take_if(|(id, _)| Some(*id) == self.asked).map(|(_, outcome)| outcome)
    }

    pub fn is_under_way(&self, pass: &Pass) -> bool {
        self.asked.is_some_and(|id| pass.tasks.unanswered.contains(&id))
    }
}
