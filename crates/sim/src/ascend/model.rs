//! The products, and how one is fitted with chips. Serial numbers and addresses are invented.

use std::str::FromStr;

use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};

use super::fabric::Form;
use super::reset::{Mishaps, Phase};
use super::server::{Chip, ProcessList, Server, Vnpu, WorkMode};
use super::switches::Switches;
use crate::device::{LinkState, Presence};
use crate::error::Error;
use crate::pci::PciAddress;

const FIRST_VNPU_ID: u32 = 100;
const VNPU_IDS_PER_CHIP: u32 = 16;
const CHIPS_PER_PCI_ROOT: u8 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
pub enum Model {
    #[value(name = "910a")]
    A1,
    #[value(name = "910b")]
    A2,
    #[value(name = "910b-infer")]
    A2Infer,
    #[value(name = "910b-infer-hccs")]
    A2InferHccs,
    A3,
    A5,
    #[value(name = "310p")]
    P310,
    #[value(name = "310p-duo")]
    P310Duo,
    #[value(name = "310p-mixed")]
    P310Mixed,
    #[value(name = "200i-soc")]
    Soc200I,
    #[value(name = "310")]
    Mini310,
    #[value(name = "310b")]
    B310,
}

/// What a model's chips say about themselves.
pub struct Product {
    pub chip_name: &'static str,
    pub board_id: u32,
    pub mainboard_id: u32,
    pub pci_device: u16,
    pub ai_cores: u8,
    pub memory_mb: u64,
    usual_chips: u8,
}

pub struct SuperPod {
    pub id: u32,
    pub size: u32,
    pub kind: u32,
    pub rack: u32,
    pub server: u32,
}

impl Model {
    pub fn named(name: &str) -> Option<Self> {
        <Self as ValueEnum>::from_str(name, false).ok()
    }

    pub fn product(self) -> Product {
        let (chip_name, board_id, mainboard_id, pci_device, ai_cores, memory_gb, usual_chips) = match self {
            Self::A1 => ("910A", 0x02, 0x00, 0xd801, 32, 32, 8),
            Self::A2 => ("910B3", 0x30, 0x00, 0xd802, 20, 64, 8),
            Self::A2Infer => ("910B4", 0x28, 0x00, 0xd802, 20, 32, 8),
            Self::A2InferHccs => ("910B4", 0x69, 0x00, 0xd802, 20, 32, 8),
            Self::A3 => ("Ascend910", 0xb1, 0x18, 0xd803, 24, 64, 16),
            Self::A5 => ("Ascend950DT", 0x44, 0x03, 0xd806, 32, 128, 8),
            Self::P310 | Self::P310Duo | Self::P310Mixed => ("310P3", 0x64, 0x00, 0xd500, 8, 24, 8),
            Self::Soc200I => ("310P1", 0x64, 0x00, 0xd500, 8, 24, 1),
            Self::Mini310 => ("310", 0x0a, 0x00, 0xd100, 2, 8, 8),
            Self::B310 => ("310B1", 0x42, 0x00, 0xd105, 1, 12, 1),
        };
        let memory_mb = memory_gb * 1024;
        Product { chip_name, board_id, mainboard_id, pci_device, ai_cores, memory_mb, usual_chips }
    }

    pub fn is_310_family(self) -> bool {
        self.product().chip_name.starts_with("310")
    }

    /// The chip is the host's own processor, and so on no PCI bus.
    pub fn is_soc(self) -> bool {
        matches!(self, Self::Soc200I | Self::B310)
    }

    /// Only a 310P says what product it is part of.
    pub fn product_type(self, physical: u8) -> Option<&'static str> {
        const MIXED: [&str; 3] = ["Atlas 300V", "Atlas 300V Pro", "Atlas 300I Pro"];
        match self {
            Self::P310 => Some("Atlas 300I Pro"),
            Self::P310Duo => Some("Atlas 300I Duo"),
            Self::P310Mixed => Some(MIXED[usize::from(physical) % MIXED.len()]),
            Self::Soc200I => Some("Atlas 200I SoC A1"),
            _ => None,
        }
    }

    /// What its driver puts into `/dev` besides the usual.
    pub fn extra_device_nodes(self) -> &'static str {
        match self {
            Self::Soc200I => {
                "event_sched log_drv memory_bandwidth spi_smbus svm0 sys ts_aisle upgrade user_config vdec vpc"
            }
            Self::B310 => {
                "davinci_manager_docker dvpp_cmdlist log_drv pngd svm0 sys ts_aisle upgrade vdec venc vpc"
            }
            Self::Mini310 => "event_sched hi_dvpp log_drv svm0 ts_aisle upgrade",
            _ => "",
        }
    }

    /// No management controller can reset a plug-in card.
    pub fn has_out_of_band_channel(self) -> bool {
        !self.is_310_family()
    }

    /// No two numbers are equal, so a field read at the wrong offset shows.
    pub fn super_pod(self) -> Option<SuperPod> {
        match self {
            Self::A3 => Some(SuperPod { id: 7, size: 384, kind: 0, rack: u32::MAX, server: 2 }),
            Self::A5 => Some(SuperPod { id: 5, size: 64, kind: 1, rack: 3, server: 2 }),
            _ => None,
        }
    }

    /// The bus number of the PCI root of each group of chips.
    pub fn pci_roots(self) -> [u8; 4] {
        match self {
            // No hex letters: upstream's DPU search looks for the upper-case address in sysfs.
            Self::A5 => [0x10, 0x80, 0x40, 0x20],
            _ => [0xc0, 0x80, 0x40, 0x20],
        }
    }

    fn card_of(self, physical: u8) -> i32 {
        match self {
            Self::A3 => i32::from(physical / 2),
            // Plug-in cards are numbered by slot, with gaps.
            Self::Mini310 => 8 * (i32::from(physical / 4) + 1),
            Self::P310 | Self::P310Mixed => 8 * (i32::from(physical) + 1),
            Self::P310Duo => 8 * (i32::from(physical / 2) + 1),
            _ => physical.into(),
        }
    }

    fn templates(self) -> &'static str {
        match self {
            Self::A1 => "vir01 vir02 vir04 vir08 vir16",
            Self::A2 | Self::A2Infer | Self::A2InferHccs => {
                "vir03_1c_8g vir05_1c_8g vir05_1c_16g vir06_1c_16g vir10_3c_16g vir10_3c_16g_nm \
                 vir10_3c_32g vir10_4c_16g_m vir12_3c_32g"
            }
            Self::A3 => "vir05_1c_16g vir06_1c_16g vir10_3c_32g vir12_3c_32g",
            Self::A5 | Self::Mini310 | Self::B310 => "",
            Self::P310 | Self::P310Duo | Self::P310Mixed | Self::Soc200I => {
                "vir01 vir02 vir02_1c vir04 vir04_3c vir04_3c_ndvpp vir04_4c_dvpp"
            }
        }
    }

    fn cores_of(self, template: &str) -> Result<u8, Error> {
        let known = self.templates().split_whitespace().find(|known| *known == template);
        known.and_then(|known| known.get(3..5)?.parse().ok()).ok_or_else(|| {
            Error::BadValue(match self.templates() {
                "" => "this model has no vNPUs".to_owned(),
                templates => format!("unknown vNPU template `{template}`: this model has {templates}"),
            })
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
pub enum DpuBus {
    Ub,
    Pcie,
}

/// The static vNPUs of one chip.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Split {
    chip: String,
    templates: Vec<String>,
}

impl FromStr for Split {
    type Err = &'static str;

    fn from_str(word: &str) -> Result<Self, Self::Err> {
        let (chip, templates) = word.split_once('=').ok_or("use a form such as npu0=vir04,vir04")?;
        Ok(Self { chip: chip.to_owned(), templates: templates.split(',').map(str::to_owned).collect() })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Args)]
#[command(next_help_heading = "Ascend nodes")]
pub struct Fitting {
    /// How many chips it has room for, from 1 to 16 [default: 8, 16 on a3, 1 on 310b and 200i-soc]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=16))]
    chips: Option<u8>,
    /// Leave out the chips with these physical ids; logic ids close up
    #[arg(long, value_name = "N", value_delimiter = ',')]
    skip_physical: Vec<u8>,
    /// Start physical ids at N; logic ids still start at 0
    #[arg(long, default_value = "0", value_name = "N", value_parser = clap::value_parser!(u8).range(..=200))]
    shift_physical: u8,
    /// Give the chips IPv6 addresses only
    #[arg(long)]
    ipv6: bool,
    /// Split a chip into static vNPUs, such as npu0=vir04,vir04; may be repeated
    #[arg(long, value_name = "CHIP=TEMPLATES")]
    vnpu: Vec<Split>,
    /// Lack the newer optional functions, fault subscription among them
    #[arg(long)]
    old_driver: bool,
    /// The bus of an a5's DPUs [default: ub]
    #[arg(long, value_name = "BUS")]
    dpu_bus: Option<DpuBus>,
    /// Which product an a5 is [default: pod]
    #[arg(long, value_name = "FORM")]
    form: Option<Form>,
    /// Give an a3's driver the switch library
    #[arg(long)]
    switch_library: bool,
    /// Have a 910a say that it is in AMP mode, not SMP
    #[arg(long)]
    amp: bool,
}

impl Fitting {
    pub(crate) fn build(&self, model: Model) -> Result<Server, Error> {
        let dpu_bus = match (model, self.dpu_bus) {
            (Model::A5, bus) => bus.or(Some(DpuBus::Ub)),
            (_, None) => None,
            (_, Some(_)) => return Err(Error::BadValue("only an a5 has DPUs".to_owned())),
        };
        if self.form.is_some() && model != Model::A5 {
            return Err(Error::BadValue("only an a5 comes in several forms".to_owned()));
        }
        if self.switch_library && model != Model::A3 {
            return Err(Error::BadValue("only an a3 has a switch library".to_owned()));
        }
        if self.amp && model != Model::A1 {
            return Err(Error::BadValue("only a 910a has an AMP mode".to_owned()));
        }
        let mut server = Server {
            model,
            chips: self.chips(model)?,
            dpu_bus,
            form: self.form,
            switches: self.switch_library.then(Switches::new),
            has_ipv6: self.ipv6,
            has_old_driver: self.old_driver,
            die_policy: 0,
            events_end: 0,
            work_mode: if self.amp { WorkMode::Amp } else { WorkMode::Smp },
            mishaps: Mishaps::default(),
            vnpu_mishaps: Default::default(),
        };
        for split in &self.vnpu {
            add_vnpus(model, server.chip_mut(&split.chip)?, &split.templates)?;
        }
        Ok(server)
    }

    fn chips(&self, model: Model) -> Result<Vec<Chip>, Error> {
        let first = self.shift_physical;
        let places = first..first + self.chips.unwrap_or(model.product().usual_chips);
        if let Some(id) = self.skip_physical.iter().find(|id| !places.contains(id)) {
            let last = places.end - 1;
            return Err(Error::BadValue(format!(
                "cannot skip {id}: physical ids run from {first} to {last}"
            )));
        }
        let mut chips: Vec<Chip> = Vec::new();
        for (logic, physical) in (0..).zip(places.filter(|id| !self.skip_physical.contains(id))) {
            let card = model.card_of(physical);
            let (group, nth) =
                ((physical - first) / CHIPS_PER_PCI_ROOT, (physical - first) % CHIPS_PER_PCI_ROOT);
            let pci_root = model.pci_roots()[usize::from(group)];
            chips.push(Chip {
                physical,
                logic,
                card,
                die: chips.last().filter(|last| last.card == card).map_or(0, |last| last.die + 1),
                pci: PciAddress { domain: 0, bus: pci_root + 1 + nth, device: 0, function: 0 },
                pci_root,
                numa_node: group,
                presence: Presence::Present,
                link: LinkState::Up,
                processes: 0,
                faults: Vec::new(),
                vnpus: Vec::new(),
                process_list: ProcessList::Works,
                phase: Phase::Running,
                is_prepared: false,
            });
        }
        Ok(chips)
    }
}

pub(super) fn add_vnpus(model: Model, chip: &mut Chip, templates: &[String]) -> Result<(), Error> {
    let first_id = FIRST_VNPU_ID + VNPU_IDS_PER_CHIP * u32::from(chip.logic);
    for template in templates {
        let cores = model.cores_of(template)?;
        let id = (first_id..).find(|id| chip.vnpus.iter().all(|vnpu| vnpu.id != *id)).unwrap_or(u32::MAX);
        if chip.cores_in_vnpus() + cores > model.product().ai_cores || id >= first_id + VNPU_IDS_PER_CHIP {
            return Err(Error::BadValue(format!("{} has no room left for {template}", chip.name())));
        }
        let (group, template) = (id - first_id, template.clone());
        chip.vnpus.push(Vnpu { id, group, template, cores, is_in_container: false });
    }
    Ok(())
}
