//! What a node's NPUs are. The probe sends it as its description. It is stored, so that a node whose
//! driver is away can still be served, and its serde form may only be added to.

use std::{collections::BTreeMap, fmt, net::IpAddr, path::PathBuf, sync::Arc};

use chipmedic_core::{DeviceId, PciAddress};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

/// Follows the probe's description. It is None until there is one.
pub type Described = watch::Receiver<Option<Arc<Hardware>>>;

const DUO: &str = "Atlas 300I Duo";

macro_rules! numbers {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub u32);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

numbers! {
    /// A chip's fixed position, and its lasting identity.
    PhysicalId,
    /// The driver's running number, which shifts when a chip is missing.
    LogicId,
    CardId,
    /// A chip's number on its card.
    DieId,
    VnpuId,
    /// The chips that one reset takes down have the same ring.
    RingId,
}

impl PhysicalId {
    pub fn device_id(self) -> DeviceId {
        DeviceId::new(self.to_string())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CardType {
    Ascend310,
    Ascend310B,
    Ascend310P,
    Ascend910A,
    A2,
    A3,
    A5,
}

impl CardType {
    pub fn is_910_family(self) -> bool {
        matches!(self, CardType::Ascend910A | CardType::A2 | CardType::A3 | CardType::A5)
    }
}

/// The A5 chips that come on a card.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PcieCard {
    Atlas350,
    Atlas350FourWay,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    Train,
    Infer,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hardware {
    pub card: CardType,
    /// Such as `910B3`.
    pub chip_name: String,
    pub board_id: Option<u32>,
    pub mainboard_id: Option<u32>,
    pub driver_version: Option<String>,
    pub ai_cores: AiCores,
    pub hbm_mb: Option<u64>,
    pub super_pod: Option<SuperPod>,
    /// By physical id. A chip that has dropped off stays listed.
    pub chips: Vec<Chip>,
    pub dpus: Option<Dpus>,
    /// Only a 910A has one.
    #[serde(default)]
    pub work_mode: Option<WorkMode>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum WorkMode {
    Amp,
    Smp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AiCores {
    Count(u32),
    Unsupported,
    Unknown,
}

/// The driver's 0xFFFFFFFF is -1 here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SuperPod {
    pub id: i32,
    pub size: i32,
    pub kind: u8,
    pub server_index: i32,
    pub rack: i32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Chip {
    pub physical: PhysicalId,
    pub logic: LogicId,
    /// None under the second generation of the interface, which knows no cards.
    pub seat: Option<(CardId, DieId)>,
    /// Such as `Atlas 300I Duo`.
    pub product: Option<String>,
    #[serde(default)]
    pub die_serial: Option<DieSerial>,
    pub pci: Option<PciAddress>,
    pub numa_node: Option<u32>,
    /// None if the driver has never given one.
    pub address: Option<IpAddr>,
    pub super_device_id: Option<u32>,
    pub vnpus: Vec<Vnpu>,
    /// On A3, the card that is reset together with its own.
    #[serde(default)]
    pub brother_card: Option<CardId>,
    /// Empty except on A5.
    #[serde(default)]
    pub wiring: Wiring,
}

impl Chip {
    pub(crate) fn card(&self) -> Option<CardId> {
        self.seat.map(|(card, _)| card)
    }
}

/// An address on the unified bus.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Eid(pub [u8; 16]);

/// One chip's connections. It is stored, so its serde form may only be added to.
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

/// What the driver calls a die id: the number etched into the silicon.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DieSerial(pub [u32; 5]);

impl fmt::Display for DieSerial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|word| format!("{word:08X}")).join("-"))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Vnpu {
    pub id: VnpuId,
    /// Such as `vir04`.
    pub template: String,
    pub group: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dpus {
    pub bus: DpuBus,
    /// By name.
    pub list: Vec<Dpu>,
    pub of_chip: BTreeMap<PhysicalId, Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DpuBus {
    Ub,
    Pcie,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dpu {
    /// Its network interface.
    pub name: String,
    /// As sysfs has it: `up`, `down` and others.
    pub operstate: String,
    pub vendor_id: String,
    pub device_id: String,
}

impl Hardware {
    pub fn chip(&self, physical: PhysicalId) -> Option<&Chip> {
        self.chips.iter().find(|chip| chip.physical == physical)
    }

    pub fn pcie_card(&self) -> Option<PcieCard> {
        match (self.board_id?, self.mainboard_id?) {
            (0x1a..=0x1c, 0x68) => Some(PcieCard::Atlas350),
            (0x1a..=0x1c, 0x6c) => Some(PcieCard::Atlas350FourWay),
            _ => None,
        }
    }

    pub fn is_all_duo(&self) -> bool {
        !self.chips.is_empty() && self.chips.iter().all(|chip| chip.product.as_deref() == Some(DUO))
    }

    pub fn has_duo(&self) -> bool {
        self.chips.iter().any(|chip| chip.product.as_deref() == Some(DUO))
    }

    /// Also true of a 310P that has not said what product it is.
    pub(crate) fn may_be_duo(&self, chip: &Chip) -> bool {
        chip.product.as_deref().map_or(self.card == CardType::Ascend310P, |product| product == DUO)
    }

    pub(crate) fn resets_whole_card(&self, chip: &Chip) -> bool {
        self.card == CardType::A3 || self.may_be_duo(chip)
    }

    /// `labelled_infer` is the operator's label, which takes precedence over the board's id.
    pub fn usage(&self, labelled_infer: bool) -> Usage {
        let infer_board =
            self.card == CardType::A2 && matches!(self.board_id, Some(0x28 | 0x29 | 0x33 | 0x3c | 0x69));
        if labelled_infer || infer_board || !self.card.is_910_family() { Usage::Infer } else { Usage::Train }
    }

    /// On A3 the node is one ring, and this is the card, whose two dies are best used together.
    pub fn ring(&self, chip: &Chip, usage: Usage) -> RingId {
        RingId(match self.ring_size(usage) {
            Some(size) => chip.logic.0 / size,
            None => chip.card().map_or(chip.logic.0, |card| card.0),
        })
    }

    /// How many consecutive logic ids make a ring. None where cards decide.
    pub(crate) fn ring_size(&self, usage: Usage) -> Option<u32> {
        // With chips missing, the count alone would take a large server for a small one.
        let is_large = self.chips.len() > 8 || self.chips.iter().any(|chip| chip.logic.0 >= 8);
        Some(match (self.card, usage) {
            (CardType::Ascend910A, _) => 4,
            (CardType::A2, Usage::Infer) if matches!(self.board_id, Some(0x28 | 0x29 | 0x33 | 0x3c)) => 1,
            (CardType::A2, Usage::Train) if is_large => 16,
            (CardType::A2, _) => 8,
            (CardType::A5, _) => 1,
            _ => return None,
        })
    }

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
