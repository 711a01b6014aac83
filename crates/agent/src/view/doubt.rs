//! Devices that have no fault, yet are not known to be sound.

use chipmedic_core::{DeviceKind, DeviceView, Mark, Sight, Snapshot};
use serde::{Deserialize, Serialize};

/// Why a device cannot be called sound, whatever its faults. It withdraws nothing, and lets nothing return.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Doubt {
    /// An old fault asked for a reset, and nothing shows that there was one.
    Unverified,
    /// The device shows a condition that has not lasted long enough to be a fault.
    Pending,
    NoData,
}

impl Doubt {
    pub fn of(view: &DeviceView) -> Option<Self> {
        if view.marks().any(|mark| mark == Mark::Unverified) {
            Some(Doubt::Unverified)
        } else if !view.checks_in_doubt.is_empty() {
            Some(Doubt::Pending)
        } else {
            // Only DCGM reads switches, and a node may well go without it.
            let is_unread = view.checks_run.is_empty() && view.state != chipmedic_core::DeviceState::Healthy;
            (is_unread && view.device.info.kind == DeviceKind::Accelerator).then_some(Doubt::NoData)
        }
    }
}

/// Whether a device that was out must stay so, though no fault withdraws it.
pub fn is_unproven(view: &DeviceView, snapshot: &Snapshot) -> bool {
    match Doubt::of(view) {
        // A working driver will never give data on a device that an operator has excused from its list.
        Some(Doubt::NoData) => {
            view.listed_this_boot || snapshot.sources.values().any(|sight| *sight != Sight::Seeing)
        }
        doubt => doubt.is_some(),
    }
}
