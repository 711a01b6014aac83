//! One group's reset, from its fence to its return: the same for idle devices and under a job.
//! Of the rest of `recovery` it uses only `shared`.

mod calls;
mod gate;
mod holders;
mod lifecycle;
mod maintenance;
mod pause;
mod stage;
mod verification;

use serde::{Deserialize, Serialize};

pub(super) use self::stage::{OtherRecoveries, Trigger};
use self::{calls::Calling, gate::Gate, pause::Pause, stage::Stage, verification::Verification};
use crate::{DeviceId, Devices, Method, RecoveryId, Tick, recovery::shared::Evictions};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Reset {
    pub id: RecoveryId,
    pub group: Devices,
    /// The recovery of the one job that may hold devices of the group.
    pub job: Option<RecoveryId>,
    /// The device on which the reset is called.
    pub culprit: DeviceId,
    /// The methods that are left, the present one first.
    methods: Vec<Method>,
    stage: Stage,
    began: Tick,
    is_announced: bool,
    /// When the attempt was charged, which is just before its first call.
    charged_at: Option<Tick>,
    /// The calls made with the present method.
    calls: u32,
    /// The calls made with earlier methods.
    earlier_calls: u32,
    /// The devices to isolate if the reset fails.
    suspects: Devices,
    /// Devices without a fault that were gone before the first call. The reset has not failed if they stay away.
    absentees: Devices,
    /// A call may have taken the group down, so none of it returns unread.
    was_down: bool,
    /// A reset has left some of the group down.
    is_unbooted: bool,
    lacks_network: bool,
    /// Why it is giving up.
    failure: Option<String>,
    /// Set only if the reset began in order to evict. Then it keeps the brake's slot while it can go on.
    #[serde(default)]
    evictions: Option<Evictions>,
    /// The devices that were charged at the first eviction, which costs an attempt even if no call follows.
    #[serde(default)]
    prepaid: Devices,
    #[serde(default)]
    pause: Pause,
    /// Maintenance has interrupted it after a call.
    #[serde(default)]
    is_suspended: bool,
    #[serde(skip)]
    gate: Gate,
    #[serde(skip)]
    calling: Calling,
    #[serde(skip)]
    verification: Verification,
}
