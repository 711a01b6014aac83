//! The NVLinks that a node should have, by evidence from before the probe's first poll.

use std::collections::BTreeSet;

use chipmedic_core::{DeviceInfo, PciAddress};
use serde::{Deserialize, Serialize};

use crate::{hardware::Wiring, rules::links};

/// Stands in for our own memory of the wiring where the state does not outlast a reboot.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Baseline {
    pub gpus: Vec<RecordedGpu>,
    /// The PCI bus shows an NVSwitch.
    pub has_switch: bool,
}

/// One GPU's NVLinks, as another program saw them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecordedGpu {
    pub uuid: String,
    pub pci: Option<PciAddress>,
    /// Some or all of the links that were up, and their far ends.
    pub links: BTreeSet<u32>,
    pub peers: BTreeSet<PciAddress>,
    pub up_count: Option<u32>,
    /// All the GPU's links, whether up or not.
    pub link_count: Option<u32>,
}

impl Baseline {
    /// The record of the same board in the same slot.
    pub(super) fn gpu(&self, info: &DeviceInfo) -> Option<&RecordedGpu> {
        self.gpus.iter().find(|gpu| {
            gpu.uuid.eq_ignore_ascii_case(info.id.as_str())
                && gpu.pci.zip(info.pci).is_none_or(|(then, now)| then == now)
        })
    }

    /// The wiring that a GPU starts with when it is first seen.
    pub(super) fn wiring(&self, info: &DeviceInfo) -> Wiring {
        let mut wiring = Wiring::default();
        if let Some(gpu) = self.gpu(info) {
            wiring.links.clone_from(&gpu.links);
            wiring.peers.extend(gpu.peers.iter().copied().map(Some));
            wiring.links_min = gpu.up_count.unwrap_or(0) as usize;
        }
        if self.has_switch && links::is_module(info) {
            (wiring.is_on_switches, wiring.links_min) = (true, wiring.links_min.max(1));
        } else if wiring.link_count() > 0 {
            let unlinked = self.gpus.iter().filter(|it| it.up_count == Some(0) && it.links.is_empty());
            wiring.not_peers.extend(unlinked.filter_map(|it| it.pci));
        }
        wiring
    }
}
