//! One incident's record. Its serde form is stored, so it may only be added to.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::Workload;
use crate::{Code, DeviceId, DeviceRef, EndReason, Fault, FaultId, IncidentId, Level, Mark, Milestone};

/// One failure often shows as several codes. Those that come later than this are its effects.
const CAUSE_WITHIN: SignedDuration = SignedDuration::from_mins(1);
/// Each of a record's lists keeps at most this many entries.
pub(super) const ENTRIES_MAX: usize = 64;

/// What happened to one device, or to the node, from the first fault until it was back in service.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Incident {
    pub id: IncidentId,
    /// None for the node.
    pub device: Option<DeviceRef>,
    pub serial: Option<String>,
    pub began: Timestamp,
    pub ended: Option<Timestamp>,
    /// In the order of their raising.
    pub faults: Vec<IncidentFault>,
    pub workloads: Vec<Workload>,
    pub actions: Vec<Action>,
    pub outages: Vec<Outage>,
    /// Whether the node has rebooted meanwhile, at our request or not.
    #[serde(default)]
    pub saw_reboot: bool,
    /// Whether its board left the slot while it was open. It then takes nothing new, and ends with its own faults.
    #[serde(default)]
    pub has_lost_board: bool,
}

/// A fault at its worst.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IncidentFault {
    pub id: FaultId,
    pub code: Code,
    pub level: Level,
    pub message: String,
    pub meaning: String,
    pub since: Timestamp,
    pub count: u64,
    /// Whether it has ever withdrawn the device.
    pub withdraws: bool,
    /// Whether it keeps the incident open now.
    pub stands: bool,
    pub ended_by: Option<EndReason>,
}

/// One step of the recovery.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Action {
    pub time: Timestamp,
    pub group: Vec<String>,
    pub milestone: Milestone,
}

/// A time in which the incident kept one accelerator out: the faulty one, or one that shared its fate. No two
/// incidents count the same time of one accelerator.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outage {
    pub device: String,
    pub device_id: DeviceId,
    pub from: Timestamp,
    pub until: Option<Timestamp>,
}

/// What is learnt of an incident outside the core.
#[derive(Clone, Debug, PartialEq)]
pub enum Annotation {
    /// Adds to those that are known.
    Workloads(Vec<Workload>),
    Serial(String),
    /// Another board has had the slot since then. The core cannot see that if it knows the device only by its slot.
    Replaced(Timestamp),
}

/// From the most serious to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum IncidentKind {
    /// A fault withdrew the device.
    Fault,
    /// An operator's `isolate` or `reset` withdrew it, and no fault did.
    Order,
    /// It stayed in service.
    Degraded,
}

impl IncidentFault {
    pub(super) fn of(fault: &Fault) -> Self {
        Self {
            id: fault.id,
            code: fault.code.clone(),
            level: fault.level,
            message: fault.message.clone(),
            meaning: fault.meaning.clone(),
            since: fault.since,
            count: fault.count(),
            withdraws: fault.withdraws(),
            stands: true,
            ended_by: None,
        }
    }

    fn kind(&self) -> IncidentKind {
        match Mark::of(&self.code) {
            _ if !self.withdraws => IncidentKind::Degraded,
            Some(Mark::Isolated | Mark::ResetAsked) => IncidentKind::Order,
            _ => IncidentKind::Fault,
        }
    }
}

impl Incident {
    pub fn kind(&self) -> IncidentKind {
        self.faults.iter().map(IncidentFault::kind).min().unwrap_or(IncidentKind::Degraded)
    }

    /// The worst of the first faults that withdrew the device. Our own marks count only if there is nothing else.
    pub fn cause(&self) -> Option<&IncidentFault> {
        let rank = |it: &IncidentFault| (it.withdraws, Mark::of(&it.code).is_none());
        let top = self.faults.iter().map(rank).max()?;
        let candidates = self.faults.iter().filter(move |it| rank(it) == top);
        let first = candidates.clone().map(|it| it.since).min()?;
        // A test's failure follows the fault for which the test ran, however soon.
        let is_early = |it: &&IncidentFault| {
            it.since.duration_since(first) <= CAUSE_WITHIN
                && (it.since == first || it.code.family() != "test")
        };
        candidates.filter(is_early).rev().max_by_key(|it| it.level)
    }

    /// What stays with the board when it is moved: its own id, else its serial number.
    pub fn board(&self) -> Option<&str> {
        let own_id = self.device.as_ref().and_then(|it| it.info.board_id());
        own_id.map(DeviceId::as_str).or(self.serial.as_deref())
    }

    pub fn annotate(&mut self, annotation: Annotation) {
        match annotation {
            Annotation::Workloads(workloads) => {
                for workload in workloads {
                    if !self.workloads.contains(&workload) && self.workloads.len() < ENTRIES_MAX {
                        self.workloads.push(workload);
                    }
                }
            }
            Annotation::Serial(serial) => _ = self.serial.get_or_insert(serial),
            Annotation::Replaced(_) if self.ended.is_none() => self.has_lost_board = true,
            Annotation::Replaced(_) => {
                let last = self.faults.iter_mut().rfind(|it| it.withdraws && it.ended_by.is_some());
                last.into_iter().for_each(|it| it.ended_by = Some(EndReason::Replaced));
            }
        }
    }
}
