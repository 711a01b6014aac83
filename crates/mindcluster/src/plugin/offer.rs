//! What the kubelet is offered, and which chips are in use. Pure.

use std::collections::{BTreeMap, BTreeSet};

use chipmedic_ascend::hardware::PhysicalId;
use chipmedic_kubernetes::{
    GroupId, NumaNode, Pod, Pods, ResourceName,
    plugin::{Device, Health, Placement, Resource},
    pods::Phase,
};

use super::{
    soft_shares,
    view::{HeldDevices, View},
};
use crate::{
    names::{PublicDevice, Slice},
    node_health::ChipCondition,
};

/// The devices in use. A granted Allocate is included before the kubelet has the answer.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct InUse {
    pub chips: BTreeSet<PhysicalId>,
    /// The public names of the real devices that live pods hold: chips, vNPUs, shares. A softly shared chip
    /// is here only once it is full.
    pub devices: BTreeSet<String>,
}

pub fn resources(view: &View, held_devices: &HeldDevices) -> Vec<Resource> {
    let mut by_resource = BTreeMap::<_, Vec<_>>::new();
    for device in &view.names.devices {
        by_resource.entry((&device.resource, &device.socket)).or_default().push(device);
    }
    let resources = by_resource.into_iter().map(|((name, socket), devices)| {
        let name = ResourceName(name.clone());
        let held = held_devices.iter().filter(|(key, _)| key.resource == name);
        let held = held.map(|(key, device)| (key.id.0.as_str(), device.device(key))).collect();
        // Hints about ids that Volcano will replace would mislead, and packing shares would leave chips idle.
        let hints = view.options.placement_hints && !view.is_mapped(&name);
        let shared = devices.iter().any(|device| matches!(device.slice, Slice::Share(_)));
        let placement = if hints && !shared { Placement::Grouped } else { Placement::Kubelet };
        let mut ids: Vec<&str> = devices.iter().map(|device| device.name.as_str()).collect();
        if view.is_mapped(&name) {
            // The order in which upstream hands out the free ids.
            ids.sort_unstable();
        }
        let pairs = if view.is_softly_shared(&name) {
            soft_shares::pair(&devices, &held)
        } else {
            pair(&ids, &devices, &held).into_iter().map(|(id, real)| (id.to_owned(), real)).collect()
        };
        let devices = pairs.into_iter().map(|(id, real)| {
            let id = id.as_str();
            let hardware = &view.inventory.hardware;
            let chip = hardware.chip(real.chip);
            Device {
                id: id.into(),
                health: health(view.condition(real.chip), held.contains_key(id)),
                group: GroupId(chip.map_or(0, |chip| hardware.ring(chip, view.inventory.usage).0)),
                numa_node: chip.and_then(|chip| chip.numa_node).filter(|_| hints).map(NumaNode),
            }
        });
        Resource { devices: devices.collect(), name, socket: socket.clone(), placement }
    });
    resources.collect()
}

/// A free slice of a retiring chip is unhealthy even while another is held: Allocate would refuse it.
fn health(condition: ChipCondition, is_held: bool) -> Health {
    match condition {
        ChipCondition::Usable => Health::Healthy,
        ChipCondition::Retiring if is_held => Health::Healthy,
        ChipCondition::Retiring | ChipCondition::Withdrawn | ChipCondition::Undecided => Health::Unhealthy,
    }
}

/// Each of the kubelet's ids with the real device whose health it shows: a held id with the device behind
/// it, and the free ids with the free devices. Without Volcano that is each device with its own name.
fn pair<'a>(
    ids: &[&'a str],
    devices: &[&'a PublicDevice],
    held: &BTreeMap<&str, &str>,
) -> Vec<(&'a str, &'a PublicDevice)> {
    let places: BTreeMap<_, _> =
        devices.iter().zip(0..).map(|(it, place)| (it.name.as_str(), place)).collect();
    let behind = |id: &str| places.get(held.get(id)?).copied();
    let taken: BTreeSet<usize> = devices.iter().filter_map(|it| behind(&it.name)).collect();
    let mut free = (0..devices.len()).filter(|place| !taken.contains(place));
    let mut pairs: Vec<_> =
        ids.iter().filter_map(|id| Some((behind(id).or_else(|| free.next())?, *id))).collect();
    pairs.sort_unstable();
    pairs.into_iter().map(|(place, id)| (id, devices[place])).collect()
}

pub fn in_use(view: &View, held_devices: &HeldDevices, pods: &Pods) -> InUse {
    let mut devices: BTreeSet<_> = held_devices.iter().map(|(key, it)| it.device(key).to_owned()).collect();
    // A kubelet that has just started lists no pod, though their containers run.
    let base = view.base_resource();
    let is_unlisted = |pod: &&Pod| {
        pod.phase == Phase::Running
            && pod.lasting_request(&base) > 0
            && !held_devices.values().any(|it| it.is_of(pod))
    };
    let is_of_another_mode =
        |pod: &&Pod| held_devices.iter().any(|(key, it)| it.is_of(pod) && !view.is_offered(&key.resource));
    devices.extend(
        pods.iter()
            .filter(|pod| is_unlisted(pod) || is_of_another_mode(pod))
            .filter_map(|pod| view.recorded_devices(pod))
            .flatten(),
    );
    let chips = devices.iter().filter_map(|name| view.names.chip_of_name(name)).collect();
    if view.is_softly_shared(&base) {
        let with_room = soft_shares::with_room(view, held_devices, pods);
        devices.retain(|name| !with_room.contains(name));
    }
    InUse { chips, devices }
}
