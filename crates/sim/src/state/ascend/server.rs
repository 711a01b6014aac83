//! What an Ascend node remembers: its chips and their faults.

use serde::{Deserialize, Serialize};

use super::{
    fault::{CARD_DROP, Fault},
    model::{DpuBus, Form, Model, SuperPod},
    phase::Phase,
    switches::Switches,
    vnpu::{Vnpu, VnpuFailures},
};
use crate::{
    error::Error,
    state::{LinkState, Micros, PciAddress, Presence, ResetFailures},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Server {
    pub model: Model,
    /// The chips, in the order of their ids.
    pub chips: Vec<Chip>,
    pub dpu_bus: Option<DpuBus>,
    /// Which product an A5 is, if not the usual one.
    #[serde(default)]
    pub form: Option<Form>,
    /// None if the driver has no switch library.
    #[serde(default)]
    pub switches: Option<Switches>,
    pub has_ipv6: bool,
    pub has_old_driver: bool,
    pub die_policy: u32,
    /// The valid length of the fault event file, in bytes.
    pub events_end: u64,
    #[serde(default)]
    pub work_mode: WorkMode,
    #[serde(default, rename = "mishaps")]
    pub reset_failures: ResetFailures,
    #[serde(default, rename = "vnpu_mishaps")]
    pub vnpu_failures: VnpuFailures,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) enum WorkMode {
    Amp = 0,
    #[default]
    Smp = 1,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum ProcessList {
    #[default]
    Works,
    Fails,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Chip {
    pub physical: u8,
    pub logic: u8,
    pub card: i32,
    /// DCMI's "device id": the chip's position on its card.
    pub die: i32,
    pub pci: PciAddress,
    pub pci_root: u8,
    pub numa_node: u8,
    pub presence: Presence,
    /// The network port's state as `sim link` set it. A fault can hold the port down as well.
    pub link: LinkState,
    pub processes: u32,
    /// The active faults, oldest first.
    pub faults: Vec<Fault>,
    pub vnpus: Vec<Vnpu>,
    #[serde(default)]
    pub process_list: ProcessList,
    #[serde(default)]
    pub phase: Phase,
    /// The chip has had the pre-reset call that an out-of-band reset needs.
    #[serde(default)]
    pub is_prepared: bool,
    /// The serial number of a board that `sim plug` has put in.
    #[serde(default)]
    pub new_serial: Option<String>,
}

impl Server {
    pub fn chip_mut(&mut self, name: &str) -> Result<&mut Chip, Error> {
        let index = self.index_of(name)?;
        Ok(&mut self.chips[index])
    }

    pub fn index_of(&self, name: &str) -> Result<usize, Error> {
        let names = || self.chips.iter().map(Chip::name);
        names().position(|known| known == name).ok_or_else(|| Error::UnknownDevice {
            name: name.to_owned(),
            known: names().collect::<Vec<_>>().join(", "),
        })
    }

    pub fn super_pod(&self) -> Option<SuperPod> {
        self.model.super_pod().map(|usual| self.form.unwrap_or_default().super_pod(usual))
    }

    /// When the next timed fault or boot ends.
    pub fn next_end(&self) -> Option<Micros> {
        let faults = self.chips.iter().flat_map(|chip| &chip.faults).filter_map(|fault| fault.ends_at);
        faults.chain(self.chips.iter().filter_map(|chip| chip.phase.ends_at())).min()
    }
}

impl Chip {
    pub fn name(&self) -> String {
        format!("npu{}", self.physical)
    }

    pub fn is_on_the_bus(&self) -> bool {
        self.presence != Presence::OffTheBus && !matches!(self.phase, Phase::AwaitingRescan(_))
    }

    pub fn is_listed(&self) -> bool {
        self.is_on_the_bus() && matches!(self.presence, Presence::Present | Presence::Lost)
    }

    /// Whether the driver can talk to the chip.
    pub fn answers(&self) -> bool {
        self.presence == Presence::Present && self.phase == Phase::Running && !self.has(CARD_DROP)
    }

    pub fn has(&self, code: u32) -> bool {
        self.faults.iter().any(|fault| fault.code == code)
    }

    pub fn cores_in_vnpus(&self) -> u8 {
        self.vnpus.iter().map(|vnpu| vnpu.cores).sum()
    }
}
