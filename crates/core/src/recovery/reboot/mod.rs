//! A reboot for the faults that need one: cordon, drain, hand over, and check after the boot.
//! Of the rest of `recovery` it uses only `shared`.

mod drain;
mod lifecycle;

use serde::{Deserialize, Serialize};

pub(super) use self::{drain::BlockingProcesses, lifecycle::in_need};
use self::{drain::Drain, lifecycle::Stage};
use crate::{DeviceId, Devices, RecoveryId, Tick, recovery::shared::Evictions};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Reboot {
    pub id: RecoveryId,
    /// The device that the reboot's events name.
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
    drain: Drain,
    #[serde(skip)]
    pub failure: Option<String>,
    #[serde(skip)]
    is_asking: bool,
    /// The last request was made while an earlier one might still take effect.
    #[serde(skip)]
    is_repeat: bool,
    /// Since when a driver has read a device, after the boot.
    #[serde(skip)]
    seen_since: Option<Tick>,
}
