//! Parses SXids: `nvidia-nvswitch1: SXid (PCI:0000:06:00.0): 20034, Fatal, Link 48 text`

use std::{collections::BTreeMap, fs, path::PathBuf};

use chipmedic_core::{Code, DeviceIndex, DeviceInfo, DeviceKind, PciAddress};

use super::{
    Line,
    syntax::{SWITCH_PREFIX, decimal, hex, numbered, report},
};
use crate::device;

/// One link went down. From Hopper on the GPU at its other end is reset alone, so its faults decide.
const LINK_FAULT: u32 = 20034;
/// The lowest PCI device id of the switches that came with Hopper.
const HOPPER_SWITCH_ID: u32 = 0x22a0;
/// Far above any real node.
const SWITCHES_MAX: usize = 64;

/// What is known of the switches' generation, which an SXid's line does not give.
#[derive(Debug, Default)]
pub(super) struct Switches {
    pci_devices: Option<PathBuf>,
    /// PCI device ids, as the driver logged them when it was loaded.
    probed: BTreeMap<PciAddress, u32>,
}

impl Switches {
    pub fn on_bus(pci_devices: PathBuf) -> Self {
        Self { pci_devices: Some(pci_devices), ..Self::default() }
    }

    pub fn parse(&mut self, message: &str) -> Option<Line> {
        let (index, rest) = message.strip_prefix(SWITCH_PREFIX)?.split_once(':')?;
        self.probed.extend(probed(rest).filter(|_| self.probed.len() < SWITCHES_MAX));
        let (address, rest) = rest.strip_prefix(" SXid (PCI:")?.split_once("): ")?;
        let index = if index.is_empty() { None } else { Some(DeviceIndex(decimal(index)?)) };
        let pci = address.parse().ok()?;
        let switch = DeviceInfo { index, ..device::at(DeviceKind::Switch, pci) };
        let (number, text) = numbered(rest)?;
        let variant = match number {
            LINK_FAULT => self.device_id(pci).filter(|id| *id < HOPPER_SWITCH_ID).map(|_| "before-hopper"),
            _ => (text.split([',', ' ']).next() == Some("Fatal")).then_some("fatal"),
        };
        Some(report(switch, Code::new("sxid", number), variant, message))
    }

    fn device_id(&self, pci: PciAddress) -> Option<u32> {
        self.probed.get(&pci).copied().or_else(|| {
            let file = self.pci_devices.as_ref()?.join(pci.to_string()).join("device");
            hex(fs::read_to_string(file).ok()?.trim())
        })
    }
}

/// `Probing device 0000:05:00.0, Vendor Id = 0x10de, Device Id = 0x1af1, Class = 0x68000`
fn probed(text: &str) -> Option<(PciAddress, u32)> {
    let (address, rest) = text.strip_prefix(" Probing device ")?.split_once(',')?;
    let (id, _) = rest.split_once("Device Id = ")?.1.split_once(',')?;
    Some((address.parse().ok()?, hex(id)?))
}
