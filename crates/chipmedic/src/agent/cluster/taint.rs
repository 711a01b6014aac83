//! Whether the node is to have the taint that keeps pods off its GPUs. Pure.

use chipmedic_core::{DeviceView, Devices, Snapshot};
use chipmedic_kubernetes::node::marks::Taints;

use crate::view;

#[derive(Default)]
pub struct Taint {
    /// The devices that it was set for. None after a start, when it may stand for any.
    causes: Option<Devices>,
}

impl Taint {
    /// It goes only when the devices that it was set for have been seen to be sound.
    pub fn desired(&mut self, snapshot: &Snapshot) -> Taints {
        // The first reading may show that an old line in the kernel log withdraws nothing.
        let is_only_old = |it: &DeviceView| {
            view::cause(it).is_some_and(|fault| fault.reports.iter().all(|report| report.unconfirmed))
        };
        let is_out =
            |it: &&DeviceView| !it.is_schedulable() && (snapshot.has_first_verdict() || !is_only_old(it));
        let out: Devices =
            snapshot.devices.iter().filter(is_out).map(|it| it.device.info.id.clone()).collect();
        if !out.is_empty() || !snapshot.recovery.fences.is_empty() {
            self.causes.get_or_insert_default().extend(out);
            return Taints::Yes;
        }
        let is_cause =
            |it: &&DeviceView| self.causes.as_ref().is_none_or(|ids| ids.contains(&it.device.info.id));
        let mut causes = snapshot.devices.iter().filter(is_cause);
        if !snapshot.may_give_all_clear() || causes.any(|it| view::is_unproven(it, snapshot)) {
            return Taints::AsItIs;
        }
        self.causes = Some(Devices::new());
        Taints::No
    }
}
