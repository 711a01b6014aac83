//! One group's reset, from its fence to its return: the same for idle devices and under a job.

mod aftermath;
mod calls;
mod gate;
mod holders;
mod pause;

use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};

use self::pause::Pause;
use super::{
    Ids, Permit, SchedulingHold,
    eviction::Evictions,
    facts::Facts,
    foresight::Foresight,
    isolation::{Budget, Mark},
    pass::{LedgerChange, Pass, PendingTask},
    reread::Reread,
};
use crate::{DeviceId, Devices, Group, Holder, Method, Milestone, RecoveryId, Tick, WaitingOn};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Reset {
    pub id: RecoveryId,
    pub group: Devices,
    /// The recovery of the one job that may hold devices of the group.
    pub job: Option<RecoveryId>,
    /// The reset is called on it.
    culprit: DeviceId,
    /// The present one first.
    methods: Vec<Method>,
    stage: Stage,
    began: Tick,
    is_announced: bool,
    /// When the attempt was charged, which is just before its first call.
    charged_at: Option<Tick>,
    /// By the present method.
    calls: u32,
    /// By the methods before it.
    earlier_calls: u32,
    /// To be isolated if this fails.
    suspects: Devices,
    /// Not at fault, and gone before the first call, so the reset has not failed if they stay away.
    absentees: Devices,
    /// A call may have taken the group down, so none of it returns unread.
    was_down: bool,
    /// A reset has left some of the group down.
    is_unbooted: bool,
    lacks_network: bool,
    /// Why it is giving up.
    failure: Option<String>,
    /// Only if it began in order to evict. Then it keeps the brake's slot while it can go on.
    #[serde(default)]
    evictions: Option<Evictions>,
    /// Those that were charged at the first eviction, which costs an attempt even if no call follows.
    #[serde(default)]
    prepaid: Devices,
    #[serde(default)]
    pause: Pause,
    /// Since when no source has confirmed the fault.
    #[serde(skip)]
    doubted_since: Option<Tick>,
    /// Since when no look has told whether a call would be safe.
    #[serde(skip)]
    unanswered_since: Option<Tick>,
    #[serde(skip)]
    false_starts: u32,
    #[serde(skip)]
    pending_task: PendingTask,
    #[serde(skip)]
    foresight: Foresight,
    #[serde(skip)]
    obstacle: Option<WaitingOn>,
    #[serde(skip)]
    reread: Reread,
    /// When the check last waited for a source.
    #[serde(skip)]
    blind_until: Tick,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Stage {
    /// Every call has to pass it anew.
    Gate {
        opens: Tick,
    },
    Calling,
    HandedOver {
        since: Tick,
    },
    Rescanning(Call),
    Booting(Call),
    Checking {
        call: Call,
        since: Tick,
    },
    /// Finds out which of the group can return all the same.
    GivingUp {
        since: Tick,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Call {
    at: Tick,
    /// Later than `at` if a rescan came between.
    boots_from: Tick,
    /// False if it may never have reached the driver: its process or the agent died, or it was not ours.
    is_certain: bool,
}

impl Call {
    fn new(at: Tick, is_certain: bool) -> Self {
        Self { at, boots_from: at, is_certain }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Occasion {
    Idle,
    Eviction,
    Job(RecoveryId),
}

/// What a reset must know of the other recoveries.
pub(super) struct OtherRecoveries<'a> {
    /// Its job, once that has been told of this reset.
    pub yielded: Option<&'a Holder>,
    pub needs_network: bool,
    /// Nobody knows whether a driver can take two resets at once.
    pub another_is_calling: bool,
    pub are_clients_paused: bool,
}

enum End {
    Returned,
    CalledOff(&'static str),
    GaveUp(String),
}

type Flow = ControlFlow<End, WaitingOn>;

impl Reset {
    /// None if no device of the group needs one.
    pub fn begin(pass: &mut Pass, group: &Group, occasion: Occasion, ids: &mut Ids) -> Option<Self> {
        let culprit = pass.in_need(&group.devices).pop_first()?;
        pass.out.has_moved = true;
        Some(Self {
            id: ids.next(),
            group: group.devices.clone(),
            job: if let Occasion::Job(job) = occasion { Some(job) } else { None },
            culprit,
            methods: group.methods.clone(),
            stage: Stage::Gate { opens: pass.now },
            began: pass.now,
            is_announced: false,
            charged_at: None,
            calls: 0,
            earlier_calls: 0,
            suspects: Devices::new(),
            absentees: Devices::new(),
            was_down: false,
            is_unbooted: false,
            lacks_network: false,
            failure: None,
            evictions: (occasion == Occasion::Eviction).then(Evictions::default),
            prepaid: Devices::new(),
            pause: Pause::default(),
            doubted_since: None,
            unanswered_since: None,
            false_starts: 0,
            pending_task: PendingTask::default(),
            foresight: Foresight::default(),
            obstacle: None,
            reread: Reread::default(),
            blind_until: Tick::default(),
        })
    }

    pub fn with_foresight(self, foresight: Foresight) -> Self {
        Self { foresight, ..self }
    }

    pub fn pauses_clients(&self) -> bool {
        self.pause.is_on()
    }

    pub fn has_evicted(&self) -> bool {
        self.evictions.as_ref().is_some_and(Evictions::has_begun)
    }

    pub fn is_calling(&self) -> bool {
        self.stage == Stage::Calling
    }

    pub fn is_in_our_hands(&self) -> bool {
        self.charged_at.is_some() && self.method() != Some(Method::ThirdParty)
    }

    pub fn is_handed_over(&self) -> bool {
        matches!(self.stage, Stage::HandedOver { .. })
    }

    pub fn culprit(&self) -> &DeviceId {
        &self.culprit
    }

    pub fn has_taken_effect(&self) -> bool {
        matches!(self.stage, Stage::Rescanning(_) | Stage::Booting(_) | Stage::Checking { .. })
    }

    /// Whether what the group's devices say of themselves is the reset's doing, and no fault.
    pub fn is_in_flux(&self) -> bool {
        match self.stage {
            Stage::Gate { .. } => self.is_unbooted,
            Stage::Checking { .. } | Stage::GivingUp { .. } => !self.reread.is_done(),
            _ => true,
        }
    }

    /// Why its job, told at `since`, can wait no longer.
    pub fn trouble_for_job(&self, pass: &Pass, since: Tick) -> Option<&'static str> {
        match self.stage {
            _ if self.method() == Some(Method::ThirdParty) => Some("the reset is left to a third party"),
            _ if self.lacks_network => Some("the network did not come back after the reset"),
            Stage::Gate { opens } if pass.has_passed(pass.waits().drain, opens.max(since)) => {
                Some("the reset could not begin in time")
            }
            _ => None,
        }
    }

    /// Returns whether it has ended.
    pub fn step(&mut self, pass: &mut Pass, others: &OtherRecoveries, budget: &mut Budget) -> bool {
        if self.evictions.is_some() && !pass.is_blocked(&self.group) {
            pass.request(Permit::Slot);
        }
        if others.are_clients_paused {
            self.pause.witness(pass);
        }
        let flow = match self.stage {
            Stage::Gate { opens } => self.pass_gate(pass, opens, others, budget),
            Stage::Calling => self.await_call(pass, budget),
            Stage::HandedOver { since } => self.await_third_party(pass, since),
            Stage::Rescanning(call) => self.rescan(pass, call),
            Stage::Booting(call) => self.await_boot(pass, call, others),
            // A crash would bring back the hand-over that is on disk, so the fence must stay.
            Stage::Checking { .. } | Stage::GivingUp { .. }
                if pass.observed.store_is_failing && self.method() == Some(Method::ThirdParty) =>
            {
                ControlFlow::Continue(WaitingOn::Store)
            }
            Stage::Checking { call, since } => self.check(pass, call, since),
            Stage::GivingUp { since } => self.sort_out(pass, since),
        };
        match flow {
            ControlFlow::Continue(on) => {
                pass.hold_back(&self.group, SchedulingHold::Fenced);
                pass.wait(&self.group, &on);
                false
            }
            ControlFlow::Break(end) => {
                self.finish(pass, end);
                true
            }
        }
    }

    fn finish(&self, pass: &mut Pass, end: End) {
        pass.out.has_moved = true;
        let milestone = match end {
            End::CalledOff(_) if !self.is_announced => return,
            End::CalledOff(cause) => Milestone::CalledOff { cause: cause.to_owned() },
            End::Returned => Milestone::Returned { took: pass.now.since(self.began) },
            End::GaveUp(cause) => {
                // One asking is one attempt.
                pass.out
                    .orders
                    .extend(self.group.iter().map(|id| LedgerChange::Unmark(id.clone(), Mark::ResetAsked)));
                for id in &self.suspects {
                    let reboots =
                        pass.may_reboot() && pass.facts.get(id).is_some_and(|it| self.has_failed(it));
                    let mark = if reboots { Mark::ResetFailed } else { Mark::RepairFailed };
                    pass.out.orders.push(LedgerChange::Mark(id.clone(), mark, cause.clone()));
                }
                Milestone::GaveUp { cause }
            }
        };
        pass.note(&self.culprit, &self.group, milestone);
    }

    /// Whether it was tried, and the device is seen to be still faulty or down. Blindness proves neither.
    fn has_failed(&self, facts: &Facts) -> bool {
        !self.is_untouched()
            && facts.is_seen()
            && !facts.is_set_aside
            && (facts.is_seen_faulty || !facts.is_readable)
    }

    fn is_untouched(&self) -> bool {
        self.charged_at.is_none()
    }

    fn unpaid(&self) -> Devices {
        &self.group - &self.prepaid
    }

    fn method(&self) -> Option<Method> {
        self.methods.first().copied()
    }

    fn enter(&mut self, pass: &mut Pass, stage: Stage) -> Flow {
        self.stage = stage;
        if !matches!(stage, Stage::Gate { .. } | Stage::Calling) {
            self.pause.end(pass);
        }
        self.was_down |= self.has_taken_effect();
        (self.pending_task, self.obstacle, self.reread, self.doubted_since) = Default::default();
        pass.out.has_moved = true;
        ControlFlow::Continue(WaitingOn::Turn)
    }
}
