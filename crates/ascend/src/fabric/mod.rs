//! How an A5's chips reach each other, and the rest of the cluster.

mod interfaces;
mod nic_mapping;
mod surveyor;

use std::{net::IpAddr, path::PathBuf};

use serde::{Deserialize, Serialize};

pub(crate) use self::surveyor::Surveyor;
use crate::hardware::{CardType, Hardware, PcieCard};

/// An address on the unified bus.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Eid(pub [u8; 16]);

/// Of one chip. It is stored, so its serde form may only be added to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Wiring {
    /// The EIDs of each of its URMA devices.
    pub urma_devices: Vec<Vec<Eid>>,
    /// On a four-way card, its ports to the network at layer 0, such as `1/4`. None until the topology
    /// file has been read.
    pub net_ports: Option<Vec<String>>,
    pub uplink: Option<Uplink>,
}

/// The addresses through which a chip's traffic leaves the node, by who named the interfaces.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Uplink {
    NicMapping(IpAddr),
    Dpus(Vec<IpAddr>),
}

impl Hardware {
    /// The driver's description of an A5's links.
    pub fn topology_file(&self) -> Option<PathBuf> {
        let product = match (self.pcie_card(), self.super_pod.map(|pod| pod.kind)) {
            _ if self.card != CardType::A5 => return None,
            (Some(PcieCard::Atlas350), _) => "350_1",
            (Some(PcieCard::Atlas350FourWay), _) => "350_3",
            (.., Some(0)) => "850_1",
            (.., Some(1)) => "950_1",
            (.., Some(2)) => "950_2",
            (.., Some(3)) => "850_2",
            (.., Some(4)) => "850_3",
            _ => return None,
        };
        Some(format!("/usr/local/Ascend/driver/topo/950/atlas_{product}.json").into())
    }

    /// Physical ids run on through a rack. Modulo this, they are places in one A5 node.
    pub fn places_per_node(&self) -> u32 {
        match self.mainboard_id {
            Some(0x44) => 16,
            Some(0x46 | 0x48) => 4,
            _ => 8,
        }
    }
}
