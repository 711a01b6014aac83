//! The attempt budget, and the faults by which recovery and operators keep a device out.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{
    pass::{LedgerChange, Pass, PendingTask},
    reread::Reread,
};
use crate::{Boot, Code, DeviceId, DeviceOp, Devices, Outcome, SourceName, Tick, Work, source};

const PROBATION_PAUSE: Duration = Duration::from_secs(10);
pub(super) const FAILURES: [Mark; 2] = [Mark::ResetFailed, Mark::RepairFailed];

/// A fault that no source reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    Isolated,
    BudgetSpent,
    RepairFailed,
    ResetAsked,
    /// A reboot is the next cure to try.
    ResetFailed,
    /// A fault asked for a reset long ago, and nothing shows whether the device had one.
    Unverified,
}

impl Mark {
    const ALL: [Mark; 6] = [
        Mark::Isolated,
        Mark::BudgetSpent,
        Mark::RepairFailed,
        Mark::ResetAsked,
        Mark::ResetFailed,
        Mark::Unverified,
    ];

    pub fn of(code: &Code) -> Option<Mark> {
        Self::ALL.into_iter().find(|mark| mark.is(code))
    }

    fn name(self) -> &'static str {
        match self {
            Mark::Isolated => "ISOLATED",
            Mark::BudgetSpent => "BUDGET_SPENT",
            Mark::RepairFailed => "REPAIR_FAILED",
            Mark::ResetAsked => "RESET_ASKED",
            Mark::ResetFailed => "RESET_FAILED",
            Mark::Unverified => "UNVERIFIED",
        }
    }

    pub fn isolates(self) -> bool {
        matches!(self, Mark::Isolated | Mark::BudgetSpent | Mark::RepairFailed)
    }

    pub(crate) fn code(self) -> Code {
        Code::new("device", self.name())
    }

    pub(crate) fn is(self, code: &Code) -> bool {
        code.as_str().strip_prefix("device:") == Some(self.name())
    }

    pub(crate) fn source(self) -> SourceName {
        SourceName::new(match self {
            Mark::Isolated | Mark::ResetAsked => source::OPERATOR_SOURCE,
            Mark::BudgetSpent | Mark::RepairFailed | Mark::ResetFailed | Mark::Unverified => {
                source::RECOVERY_SOURCE
            }
        })
    }
}

/// When each device's faults led to a repair. Time with the node switched off does not count.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct Budget(BTreeMap<DeviceId, Vec<Tick>>);

impl Budget {
    pub fn used(&self, device: &DeviceId, now: Tick, window: Duration) -> usize {
        self.0.get(device).into_iter().flatten().filter(|at| now.since(**at) < window).count()
    }

    /// What several devices were charged at once counts once.
    pub fn used_by_all(&self, now: Tick, window: Duration) -> usize {
        self.0.values().flatten().filter(|at| now.since(**at) < window).collect::<BTreeSet<_>>().len()
    }

    /// Those whose own faults ask for a reset. A person's word costs nothing.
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
            pass.out.orders.push(LedgerChange::Mark(id.clone(), Mark::BudgetSpent, message));
        }
        !spent.is_empty()
    }

    /// An operator's word makes a reset free, but evicts nobody for a device that has spent its own.
    pub fn may_evict(&self, pass: &Pass, group: &Devices) -> bool {
        let is_spent = |id| self.used(id, pass.now, pass.policy.window) >= pass.policy.attempts.into();
        pass.facts_of(group).any(|(id, it)| it.stops_job && !(it.has(Mark::ResetAsked) && is_spent(id)))
    }

    /// Returns those that paid.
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

/// Lets a device whose repair failed return, once it has booted and a reading from after that is clean.
#[derive(Clone, Debug, Default)]
pub(super) struct Probation {
    pending_task: PendingTask,
    /// Once it has booted.
    reread: Option<Reread>,
}

impl Probation {
    pub fn applies(pass: &Pass, id: &DeviceId) -> bool {
        pass.facts.get(id).is_some_and(|it| {
            FAILURES.into_iter().any(|mark| it.has(mark))
                && !it.has_repairable_fault()
                && !it.has(Mark::ResetAsked)
        })
    }

    pub fn step(&mut self, pass: &mut Pass, id: &DeviceId) {
        let is_readable = pass.facts.get(id).is_some_and(|facts| facts.is_readable);
        let ask = || Work::DeviceOp(DeviceOp::CheckBoot([id.clone()].into()));
        if self.reread.is_none()
            && is_readable
            && let Some(Outcome::Booted(boots)) = self.pending_task.poll(pass, id, PROBATION_PAUSE, ask)
            && boots.get(id).is_some_and(|boot| *boot != Boot::Pending)
        {
            self.reread = Some(Reread::default());
        }
        let Some(reread) = &mut self.reread else { return };
        if !reread.is_done() {
            reread.ask(pass, id);
        } else if reread.has_come(pass, id) {
            let is_clean = is_readable && !reread.was_refused();
            pass.out.orders.extend(
                FAILURES.into_iter().filter(|_| is_clean).map(|mark| LedgerChange::Unmark(id.clone(), mark)),
            );
            self.reread = None;
        }
    }
}
