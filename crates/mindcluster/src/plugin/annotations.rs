//! The annotations that tell MindCluster's other components what a pod holds. Pure.

use std::collections::{BTreeMap, BTreeSet};

use chipmedic_ascend::hardware::{CardType, Usage};
use chipmedic_kubernetes::{Pod, ResourceName};
use serde::Serialize;

use super::view::{HeldDevices, REAL_DEVICES, View};
use crate::{
    UNKNOWN_ID,
    names::{PublicDevice, Slice},
    rank_levels::{self, RankLevel},
};

const KUBELET_DEVICES: &str = "huawei.com/kltDev";

/// The fields are in the order in which upstream writes them.
#[derive(Serialize)]
struct Server<'a> {
    pod_name: &'a str,
    server_id: &'a str,
    host_ip: &'a str,
    super_pod_id: i32,
    devices: Vec<Device>,
    rack_id: i32,
    server_index: String,
    server_ip: &'a str,
}

#[derive(Serialize)]
struct Device {
    device_id: String,
    device_ip: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    super_device_id: Option<String>,
    #[serde(rename = "levelList", skip_serializing_if = "Vec::is_empty")]
    levels: Vec<RankLevel>,
}

/// The annotations that the pod should have. They are written only once, so it is None until all are known.
pub fn of_pod(view: &View, held_devices: &HeldDevices, pod: &Pod) -> Option<BTreeMap<String, String>> {
    if pod.terminating || pod.annotations.contains_key(REAL_DEVICES) {
        return None;
    }
    let held: Vec<_> = held_devices.iter().filter(|(_, device)| device.is_of(pod)).collect();
    let base = view.base_resource();
    let resource: &ResourceName =
        if pod.lasting_request(&base) > 0 { &base } else { &held.first()?.0.resource };
    let held: Vec<_> = held.iter().filter(|(key, _)| key.resource == *resource).collect();
    // The kubelet may have been asked between two of the pod's containers.
    if held.len() < pod.lasting_request(resource) {
        return None;
    }
    let real: BTreeSet<_> = held.iter().map(|(_, device)| device.real.as_deref()).collect::<Option<_>>()?;
    let devices: Vec<_> = real.iter().map(|name| view.device(name)).collect::<Option<_>>()?;

    let mut annotations = BTreeMap::new();
    if *resource == base {
        let ids: Vec<_> = held.iter().map(|(key, _)| key.id.0.as_str()).collect();
        annotations.insert(KUBELET_DEVICES.to_owned(), ids.join(","));
        annotations.insert(REAL_DEVICES.to_owned(), Vec::from_iter(real).join(","));
    }
    let hardware = &view.inventory.hardware;
    if hardware.card.is_910_family() || (hardware.is_all_duo() && *resource == base) {
        annotations.insert(view.names.configuration_key.clone(), configuration(view, pod, &devices)?);
    }
    Some(annotations)
}

fn configuration(view: &View, pod: &Pod, devices: &[&PublicDevice]) -> Option<String> {
    let hardware = &view.inventory.hardware;
    let node_ip = view.inventory.node_ip.as_deref()?;
    let mut by_number = BTreeMap::new();
    for device in devices {
        let chip = hardware.chip(device.chip)?;
        let (number, address, super_device_id) = match device.slice {
            // Upstream's placeholder: a vNPU has no address of its own.
            Slice::Vnpu(id) => (id.0, "127.0.0.1".to_owned(), None),
            Slice::Whole | Slice::Share(_) => (
                chip.physical.0,
                chip.address.map_or_else(|| "-1".to_owned(), |address| address.to_string()),
                Some(chip.super_device_id.unwrap_or(0).to_string()),
            ),
        };
        let device_ip = if view.inventory.usage == Usage::Infer { String::new() } else { address };
        let levels = rank_levels::of(hardware, chip, node_ip);
        by_number.insert(
            number,
            Device { device_id: chip.physical.to_string(), device_ip, super_device_id, levels },
        );
    }
    let super_pod = hardware.super_pod;
    Some(crate::go_json::to_string(&Server {
        pod_name: &pod.name,
        server_id: &pod.uid.0,
        host_ip: node_ip,
        super_pod_id: super_pod.map_or(UNKNOWN_ID, |it| it.id),
        devices: by_number.into_values().collect(),
        rack_id: if hardware.card == CardType::A5 { super_pod.map_or(UNKNOWN_ID, |it| it.rack) } else { 0 },
        server_index: super_pod.map_or(UNKNOWN_ID, |it| it.server_index).to_string(),
        server_ip: node_ip,
    }))
}
