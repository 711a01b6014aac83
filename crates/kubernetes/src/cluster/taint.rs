//! Whether the node is to have the taint that keeps pods off its GPUs. It does no I/O.

use std::collections::BTreeSet;

use chipmedic_agent::view;
use chipmedic_core::{DeviceView, Devices, SchedulingHold, Snapshot, Vendor};

use crate::node::marks::Taints;

pub struct Taint {
    /// The taint withdraws only these vendors' devices.
    vendors: BTreeSet<Vendor>,
    /// The devices that it was set for. None after a start, when it may stand for any.
    causes: Option<Devices>,
}

impl Taint {
    pub fn new(vendors: BTreeSet<Vendor>) -> Self {
        Self { vendors, causes: None }
    }

    /// The taint goes only when the devices that it was set for have been seen to be sound.
    pub fn desired(&mut self, snapshot: &Snapshot) -> Taints {
        let (ours, others): (Vec<_>, Vec<_>) =
            snapshot.devices.iter().partition(|it| self.vendors.contains(&it.device.info.vendor));
        let out: Devices = ours
            .iter()
            .copied()
            .filter(|it| is_out(it, snapshot))
            .map(|it| it.device.info.id.clone())
            .collect();
        // A fence may outlast its devices' place in the snapshot. One that another vendor's devices explain is not ours.
        let has_fence = !snapshot.recovery.fences.is_empty()
            && others.iter().all(|it| it.hold < Some(SchedulingHold::Fenced));
        if !out.is_empty() || has_fence {
            self.causes.get_or_insert_default().extend(out);
            return Taints::Yes;
        }
        let is_cause =
            |it: &&DeviceView| self.causes.as_ref().is_none_or(|ids| ids.contains(&it.device.info.id));
        let mut causes = ours.into_iter().filter(is_cause);
        if !snapshot.may_give_all_clear() || causes.any(|it| view::is_unproven(it, snapshot)) {
            return Taints::AsItIs;
        }
        self.causes = Some(Devices::new());
        Taints::No
    }
}

/// The first reading may show that an old line in the kernel log withdraws nothing.
pub fn is_out(view: &DeviceView, snapshot: &Snapshot) -> bool {
    let is_only_old = || view.blocker().is_some_and(|fault| fault.reports.iter().all(|it| it.unconfirmed));
    !view.is_schedulable() && (snapshot.has_first_verdict() || !is_only_old())
}
