//! Which nodes can offer AI cores, and the cores that the kubelet is offered.

use std::collections::BTreeSet;

use chipmedic_ascend::hardware::{AiCores, CardType, Hardware};
use chipmedic_kubernetes::{
    GroupId, KubeletId,
    plugin::{Device, Health, Placement, Resource},
};

use crate::{
    node_health::ChipCondition,
    plugin::view::{CORE_RESOURCE, HeldDevices, View},
};

/// Why the node cannot have this mode, if it cannot.
pub fn why_unsupported(hardware: &Hardware) -> Option<String> {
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
    usize::try_from(count).ok().filter(|_| why_unsupported(hardware).is_none())
}

/// A chip that is out of service takes with it the cores in use on it, and enough free ones to make a chip.
/// The cores in use on a retiring chip stay healthy.
pub fn resource(view: &View, held_devices: &HeldDevices) -> Option<Resource> {
    let hardware = &view.inventory.hardware;
    let per_chip = per_chip(hardware)?;
    let ids: Vec<_> =
        (0..hardware.chips.len() * per_chip).map(|n| KubeletId(format!("npu-core-{n}"))).collect();
    let held = || held_devices.iter().filter(|(key, _)| key.resource.0 == CORE_RESOURCE);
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
        name: CORE_RESOURCE.into(),
        socket: "npu-core.sock".to_owned(),
        placement: Placement::Kubelet,
        devices: devices.collect(),
    })
}
