//! What a container gets with its devices.

use std::{collections::BTreeSet, fs};

use chipmedic_ascend::hardware::{CardType, Hardware};
use chipmedic_kubernetes::wire::plugin::{ContainerAllocateResponse, DeviceSpec};

use super::{
    refusal::Refusal,
    small_boards::{self, MANAGER},
    view::View,
};
use crate::{
    Options, Runtime,
    names::{PublicDevice, Slice},
    node_health::ChipCondition,
};

const OPTIONAL_NODES: [&str; 3] = ["/dev/hisi_hdc", "/dev/devmm_svm", "/dev/dvpp_cmdlist"];
const UNIFIED_BUS_FOLDERS: [&str; 2] = ["/dev/uburma", "/dev/ummu"];

/// `real` is after Volcano's mapping. It asks the driver nothing, so no other chip's trouble can fail it.
pub fn answer(view: &View, real: &[String]) -> Result<ContainerAllocateResponse, Refusal> {
    let (mut numbers, mut seen, mut is_virtual) = (Vec::new(), BTreeSet::new(), false);
    for name in real {
        let gone = || Refusal::Gone(name.clone());
        let device = view.device(name).ok_or_else(gone)?;
        if view.condition(device.chip) != ChipCondition::Usable {
            return Err(Refusal::Withdrawn(view.names.chip_name(device.chip)));
        }
        is_virtual |= matches!(device.slice, Slice::Vnpu(_));
        let number = number(&view.inventory.hardware, device).ok_or_else(gone)?;
        // Two shares may be of one chip.
        if seen.insert(number) {
            numbers.push(number.to_string());
        }
    }
    if is_virtual && real.len() > 1 {
        return Err(Refusal::SeveralVnpus(real.len()));
    }

    let mut response = ContainerAllocateResponse::default();
    let mut set = |name: &str, value: String| response.envs.insert(name.to_owned(), value);
    if let Some(file) = view.inventory.hardware.topology_file() {
        set("HCCL_TOPO_FILE_PATH", file.display().to_string());
    }
    match small_boards::runtime(view) {
        Runtime::Ascend => {
            set("ASCEND_VISIBLE_DEVICES", numbers.join(","));
            set("ASCEND_RUNTIME_OPTIONS", if is_virtual { "VIRTUAL" } else { "" }.to_owned());
            if view.inventory.hardware.card == CardType::Ascend310B {
                set("ASCEND_ALLOW_LINK", "True".to_owned());
            }
        }
        Runtime::Plain => {
            let host_prefix = if is_virtual { "/dev/vdavinci" } else { "/dev/davinci" };
            let chips = numbers.iter().map(|n| node(format!("{host_prefix}{n}"), format!("/dev/davinci{n}")));
            response.devices = driver_nodes(view)?;
            response.devices.extend(chips);
            response.devices.extend(unified_bus_nodes(view.options));
        }
    }
    Ok(response)
}

/// What the driver's device node and the runtime call it.
pub fn number(hardware: &Hardware, device: &PublicDevice) -> Option<u32> {
    match (device.slice, hardware.card) {
        (Slice::Vnpu(id), _) => Some(id.0),
        (_, CardType::A5) => hardware.chip(device.chip).map(|chip| chip.logic.0),
        _ => Some(device.chip.0),
    }
}

/// Looked up each time: the driver may have come after us.
fn driver_nodes(view: &View) -> Result<Vec<DeviceSpec>, Refusal> {
    let (options, manager) = (view.options, small_boards::manager(view));
    if !options.on_node(manager).exists() {
        return Err(Refusal::NoManager);
    }
    let present = OPTIONAL_NODES.into_iter().filter(|path| options.on_node(path).exists());
    let others =
        present.map(str::to_owned).chain(small_boards::nodes(view)?).map(|path| node(path.clone(), path));
    Ok([node(manager.to_owned(), MANAGER.to_owned())].into_iter().chain(others).collect())
}

fn unified_bus_nodes(options: &Options) -> impl Iterator<Item = DeviceSpec> {
    let mut paths = BTreeSet::new();
    for folder in UNIFIED_BUS_FOLDERS {
        let entries = fs::read_dir(options.on_node(folder)).into_iter().flatten().flatten();
        let nodes = entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_dir()));
        paths.extend(nodes.map(|entry| format!("{folder}/{}", entry.file_name().display())));
    }
    paths.into_iter().map(|path| node(path.clone(), path))
}

fn node(host_path: String, container_path: String) -> DeviceSpec {
    DeviceSpec { container_path, host_path, permissions: "rw".to_owned() }
}
