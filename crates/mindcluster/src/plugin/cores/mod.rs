//! Dynamic vNPUs. The kubelet is offered AI cores, which stand only for a count. Volcano writes on each pod
//! which chips it gets, or which vNPU is to be made for it.
//!
//! The rules are here, free of I/O. `desk::cores` and `desk::sweep` act on them.

mod claims;
mod evidence;
mod inventory;
mod offer;
mod request;

use chipmedic_ascend::{
    hardware::{AiCores, CardType, Hardware},
    vnpu::{Job, Report},
};
use tokio::sync::{mpsc, oneshot};

pub use claims::{Claims, Lot};
pub use evidence::UsageEvidence;
pub use inventory::Inventory;
pub use offer::resource;
pub use request::CoreRequest;

pub const RESOURCE: &str = "huawei.com/npu-core";

/// Each job is answered, at the latest by its deadline.
pub type VnpuDriver = mpsc::Sender<(Job, oneshot::Sender<Report>)>;

/// What this mode needs of the agent.
pub struct Link {
    pub driver: VnpuDriver,
    /// As the last run left them.
    pub claims: Claims,
    /// Answered once they are stored.
    pub store: mpsc::Sender<(Claims, oneshot::Sender<()>)>,
}

/// Why the node cannot have this mode, if it cannot.
pub fn objection(hardware: &Hardware) -> Option<String> {
    let flaw = if !matches!(hardware.card, CardType::Ascend310P | CardType::A2 | CardType::A3) {
        format!("has {} chips", hardware.chip_name)
    } else if hardware.has_duo() {
        "has an Atlas 300I Duo".to_owned()
    } else if hardware.ai_cores == AiCores::Unsupported {
        "has a driver that does not split its chips".to_owned()
    } else {
        return None;
    };
    Some(format!("-presetVirtualDevice=false needs 310P (not Duo), A2 or A3 chips, but this node {flaw}"))
}

/// None while the driver has not said, and on a node that cannot have this mode.
pub fn per_chip(hardware: &Hardware) -> Option<usize> {
    let AiCores::Count(count @ 1..) = hardware.ai_cores else { return None };
    usize::try_from(count).ok().filter(|_| objection(hardware).is_none())
}

/// vNPUs come and go with pods, so the node's other objects speak only of chips.
pub fn unsplit(hardware: &Hardware) -> Hardware {
    let mut hardware = hardware.clone();
    hardware.chips.iter_mut().for_each(|chip| chip.vnpus.clear());
    hardware
}
