//! The Ascend products, and what each says about itself.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::error::Error;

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
    pub usual_chips: u8,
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

    /// The name of the product that the chip is part of. Only a 310P reports one.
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

    /// The files that this model's driver adds to `/dev`, besides those that every model has.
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

    /// The model's super pod. Its numbers all differ, so a test notices a field read at the wrong offset.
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

    pub fn card_of(self, physical: u8) -> i32 {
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

    pub fn cores_of(self, template: &str) -> Result<u8, Error> {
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
pub enum Form {
    #[default]
    Pod,
    #[value(name = "pod-2d")]
    Pod2d,
    Server,
    SuperServer,
    #[value(name = "server-16")]
    Server16,
    Card,
    #[value(name = "card-4p")]
    Card4p,
}

impl Form {
    /// The board's id, and the mainboard's.
    pub fn boards(self) -> (u32, u32) {
        match self {
            Self::Pod => (0x44, 0x03),
            Self::Pod2d => (0x44, 0x07),
            Self::Server => (0x44, 0x23),
            Self::SuperServer => (0x44, 0x25),
            Self::Server16 => (0x44, 0x27),
            Self::Card => (0x1a, 0x68),
            Self::Card4p => (0x1b, 0x6c),
        }
    }

    /// Adapts `usual`, the super pod of the default form, to this form.
    pub fn super_pod(self, usual: SuperPod) -> SuperPod {
        match self {
            Self::Pod => usual,
            Self::Pod2d => SuperPod { kind: 2, ..usual },
            Self::SuperServer => SuperPod { kind: 0, ..usual },
            Self::Server16 => SuperPod { kind: 3, ..usual },
            Self::Server | Self::Card | Self::Card4p => {
                SuperPod { id: u32::MAX, size: u32::MAX, kind: 0, rack: u32::MAX, ..usual }
            }
        }
    }
}
