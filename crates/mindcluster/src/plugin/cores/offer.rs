//! The cores that the kubelet is offered.

use std::collections::BTreeSet;

use chipmedic_kubernetes::{
    GroupId, KubeletId,
    plugin::{Device, Health, Placement, Resource},
};

use super::{RESOURCE, per_chip};
use crate::plugin::{
    ChipCondition,
    view::{HeldDevices, View},
};

/// A chip that is out of service takes with it the cores in use on it, and enough free ones to make a chip.
/// The cores in use on a retiring chip stay healthy.
pub fn resource(view: &View, allocations: &HeldDevices) -> Option<Resource> {
    let hardware = &view.inventory.hardware;
    let per_chip = per_chip(hardware)?;
    let ids: Vec<_> =
        (0..hardware.chips.len() * per_chip).map(|n| KubeletId(format!("npu-core-{n}"))).collect();
    let held = || allocations.iter().filter(|(key, _)| key.resource.0 == RESOURCE);
    let mut free: BTreeSet<_> = ids.iter().collect();
    held().for_each(|(key, _)| _ = free.remove(&key.id));

    let mut unhealthy = BTreeSet::new();
    for chip in hardware.chips.iter().filter(|chip| view.condition(chip.physical) != ChipCondition::Usable) {
        let name = view.names.chip_name(chip.physical);
        let in_use: Vec<_> =
            held().filter(|(_, it)| it.real.as_ref() == Some(&name)).map(|it| &it.0.id).collect();
        unhealthy.extend((in_use.len()..per_chip).filter_map(|_| free.pop_first()));
        if view.condition(chip.physical) != ChipCondition::Retiring {
            unhealthy.extend(in_use);
        }
    }
    let devices = ids.iter().map(|id| Device {
        id: id.clone(),
        health: if unhealthy.contains(id) { Health::Unhealthy } else { Health::Healthy },
        group: GroupId(0),
        numa_node: None,
    });
    Some(Resource {
        name: RESOURCE.into(),
        socket: "npu-core.sock".to_owned(),
        placement: Placement::Kubelet,
        devices: devices.collect(),
    })
}
