//! The PCI bus, laid out as sysfs shows it.

use std::{fs, os::unix::fs::symlink, path::PathBuf};

use super::{Node, files::replace_file};
use crate::{
    error::{AtPath, Error},
    state::{
        HOST_BRIDGE, PciAddress,
        nvidia::{Architecture, Identity, Kind},
    },
};

/// A PCI function's ids and class, and the driver bound to it.
pub(crate) struct Function {
    pub vendor: u16,
    pub device: u16,
    class: u32,
    driver: Option<&'static str>,
}

impl Function {
    pub fn of(kind: Kind) -> Self {
        let (device, class, driver) = match kind {
            Kind::Gpu(Architecture::Volta) => (0x1dba, 0x03_0000, "nvidia"),
            Kind::Gpu(Architecture::Ampere) => (0x20b5, 0x03_0200, "nvidia"),
            Kind::Gpu(Architecture::Hopper) => (0x2330, 0x03_0200, "nvidia"),
            Kind::NvSwitch => (0x22a3, 0x06_8000, "nvidia-nvswitch"),
        };
        Self { vendor: 0x10de, device, class, driver: Some(driver) }
    }
}

pub(crate) fn add_host_bridge(node: &Node) -> Result<(), Error> {
    let bridge = Function { vendor: 0x8086, device: 0x09a2, class: 0x06_0000, driver: None };
    add(node, HOST_BRIDGE, &bridge)
}

/// Adds an NVIDIA device to the bus. `board` is the kind of the node's GPUs, which sets a switch's device id.
pub(crate) fn plug(node: &Node, identity: &Identity, board: Option<Kind>) -> Result<(), Error> {
    let mut function = Function::of(identity.kind);
    function.device = match (identity.kind, board) {
        (Kind::NvSwitch, Some(Kind::Gpu(Architecture::Volta))) => 0x1ac2,
        (Kind::NvSwitch, Some(Kind::Gpu(Architecture::Ampere))) => 0x1af1,
        _ => function.device,
    };
    add(node, identity.pci, &function)?;
    let numa_node = node.pci_devices_dir().join(identity.pci.to_string()).join("numa_node");
    replace_file(&numa_node, format!("{}\n", identity.number / 4).as_bytes())
}

pub(crate) fn unplug(node: &Node, address: PciAddress) -> Result<(), Error> {
    let entry = node.pci_devices_dir().join(address.to_string());
    if !entry.exists() {
        return Ok(());
    }
    let staged = staging_dir(node, address);
    fs::rename(&entry, &staged).at(&entry)?;
    fs::remove_dir_all(&staged).at(&staged)
}

fn add(node: &Node, address: PciAddress, function: &Function) -> Result<(), Error> {
    let devices = node.pci_devices_dir();
    let entry = devices.join(address.to_string());
    if entry.exists() {
        return Ok(());
    }
    let staged = staging_dir(node, address);
    let build = || {
        fs::create_dir_all(&devices)?;
        fs::create_dir_all(&staged)?;
        fs::write(staged.join("vendor"), format!("{:#06x}\n", function.vendor))?;
        fs::write(staged.join("device"), format!("{:#06x}\n", function.device))?;
        fs::write(staged.join("class"), format!("{:#08x}\n", function.class))?;
        if let Some(driver) = function.driver {
            fs::create_dir_all(devices.with_file_name("drivers").join(driver))?;
            symlink(format!("../../drivers/{driver}"), staged.join("driver"))?;
        }
        fs::rename(&staged, &entry)
    };
    build().at(&entry)
}

/// Entries are built and removed in this folder, so that a reader never lists half of one.
fn staging_dir(node: &Node, address: PciAddress) -> PathBuf {
    node.pci_devices_dir().with_file_name(format!("staged-{address}"))
}
