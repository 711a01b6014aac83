//! What recovery is told, and what it asks for.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::{
    AllocatorName, BrakeReply, BrakeRequestId, DeviceId, DeviceOp, Devices, HolderId, JobName, Level,
    NoticeId, Outcome, Rank, RecoveryId, SchedulingHold, SourceName, TaskId, Vendor,
};

#[derive(Clone, Debug)]
pub struct RecoveryPolicy {
    pub scope: Scope,
    pub fence: Fence,
    /// A device is idle and fenced only when at least one of these covers it, and all that do say so.
    /// They are declared at the start, so that one that has never reported still blocks a repair.
    pub allocators: BTreeMap<AllocatorName, Coverage>,
    /// So many resets for one device's faults within `window`.
    pub attempts: u8,
    pub window: Duration,
    pub waits: Waits,
    /// Whether a repair needs the fleet's [`BrakeReply`].
    pub has_brake: bool,
    /// Whether anyone follows [`crate::RecoveryView::pauses_clients`].
    pub can_pause_clients: bool,
    /// None leaves reboots to a person.
    pub reboots: Option<RebootBudget>,
}

/// The devices that an allocator answers for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Coverage {
    Node,
    Vendor(Vendor),
}

/// So many reboots of the node within `window`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RebootBudget {
    pub attempts: u8,
    pub window: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Only says what it would do.
    Rehearsal,
    Idle,
    /// Also under a job whose launcher follows notices.
    Jobs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fence {
    /// No reset without [`Allocations`] that confirm one.
    Required,
    /// Nothing keeps new work away, and the operator has accepted that.
    Waived,
}

/// Each but `settle` and `launcher` ends as soon as what it waits for has happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Waits {
    /// For a fault to clear while the job repeats its request.
    pub retry: Duration,
    /// For a job to hear, and for its processes to leave.
    pub drain: Duration,
    /// For a fault to clear once the processes have left.
    pub self_healing: Duration,
    /// For a fault on an idle group to clear.
    pub idle: Duration,
    pub boot: Duration,
    /// Between a reset's end and the job's hearing of it.
    pub settle: Duration,
    /// For a launcher to read one recovery's end before the next begins.
    pub launcher: Duration,
    pub third_party: Duration,
    /// For a driver to answer or a lost device to return, and for a reboot that may be on its way.
    pub patience: Duration,
    /// For the driver's clients to leave once they are paused.
    pub clients: Duration,
}

impl Default for RecoveryPolicy {
    fn default() -> Self {
        Self {
            scope: Scope::Rehearsal,
            fence: Fence::Required,
            allocators: BTreeMap::new(),
            attempts: 3,
            window: Duration::from_secs(6 * 3600),
            waits: Waits::default(),
            has_brake: false,
            can_pause_clients: false,
            reboots: None,
        }
    }
}

impl Default for Waits {
    fn default() -> Self {
        let seconds = Duration::from_secs;
        Self {
            retry: seconds(30),
            drain: seconds(60),
            self_healing: seconds(15),
            idle: seconds(60),
            boot: seconds(180),
            settle: seconds(30),
            launcher: seconds(30),
            third_party: seconds(300),
            patience: seconds(300),
            clients: seconds(300),
        }
    }
}

/// The devices that one reset takes down, and how they are treated.
#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    pub devices: Devices,
    /// In the order in which they are tried. After the last comes a person.
    pub methods: Vec<Method>,
    /// From this level up, an idle group is not given time to clear its fault.
    pub at_once_from: Option<Level>,
    /// How new work is kept off the group's sound devices until its jobs have ended, if it is.
    pub drains: Option<SchedulingHold>,
    /// Whether its holders are evicted for a fault that stops their jobs anyway.
    pub evicts: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    InBand,
    OutOfBand,
    /// An outside tool is asked to reset it.
    ThirdParty,
}

impl Method {
    pub fn as_str(self) -> &'static str {
        match self {
            Method::InBand => "in-band",
            Method::OutOfBand => "out-of-band",
            Method::ThirdParty => "third-party",
        }
    }
}

/// Who has been given devices, as whatever gives them out sees it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Allocations {
    pub holders: Vec<Holder>,
    /// If not, any device may have a holder that is not listed.
    pub is_complete: bool,
    /// The fences that were up, and known to the scheduler, before `holders` was read.
    pub fences: BTreeSet<RecoveryId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holder {
    pub id: HolderId,
    /// For people: `pod default/train-0`.
    pub name: String,
    pub devices: Devices,
    /// Only if it can be recovered in place.
    pub job: Option<Job>,
    /// Only if it is certain who it is and what it holds.
    #[serde(default)]
    pub is_evictable: bool,
}

/// One holder's part of a job whose launcher follows notices.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub name: JobName,
    pub ranks: BTreeMap<DeviceId, Rank>,
    /// A fault on any of the holder's devices concerns all of them, whatever their groups.
    pub is_one_unit: bool,
    /// After a reset it cannot go on until the devices' network is back.
    pub needs_network: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Update {
    /// Replaces this vendor's groups, which must be disjoint. A device in none is never reset.
    ResetGroups {
        backend: Vendor,
        groups: Vec<Group>,
    },
    Waits(Waits),
    /// Replaces this allocator's last report. It is ignored unless [`RecoveryPolicy::allocators`] has the name.
    Allocations {
        allocator: AllocatorName,
        allocations: Allocations,
    },
    /// The names of the programs that a pause would stop on this node. Until it is heard, any pausable one.
    Pausable(BTreeSet<String>),
    /// Every task must get one.
    Answer(TaskId, Outcome),
    Delivered(NoticeId),
    /// The job cannot be told, or no longer listens to this recovery.
    Undeliverable(NoticeId, String),
    /// Whether the state reaches the disk.
    Durable(bool),
    /// Repeat it every few seconds while the plea stands.
    BrakeReply(BrakeRequestId, BrakeReply),
    /// Why evictions were refused, of all that stand refused.
    Refusals(BTreeMap<HolderId, String>),
    /// The node was cordoned for this reboot before these were read: all that must leave it, devices or not.
    Drain(RecoveryId, Vec<Holder>),
    /// Why a reboot could not be asked for now. None once it could.
    RebootObstacle(Option<String>),
    RebootFailed(RecoveryId, String),
}

/// Start it only once the state that it came with is stored.
#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub id: TaskId,
    pub source: SourceName,
    pub work: Work,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Work {
    DeviceOp(DeviceOp),
    /// Answer once every later reading of the source will be of data from after this request.
    Reread,
}
