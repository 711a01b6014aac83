//! The driver's own state, beside what DCGM keeps.

use clap::Args;
use serde::{Deserialize, Serialize};

use crate::state::{DriverMode, Mishaps, PciAddress};

const XIDS_KEPT: usize = 512;
pub const INSTANCES_MAX: u32 = 7;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Args)]
pub struct Omissions {
    /// The node has only the driver, and no libdcgm
    #[arg(long)]
    pub no_dcgm: bool,
    /// The agent has no libnvidia-ml, as in a container without the driver's libraries
    #[arg(long)]
    pub no_nvml: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Driver {
    pub omissions: Omissions,
    pub nvml: DriverMode,
    pub mishaps: Mishaps,
    /// The latest, oldest first.
    pub xids: Vec<XidEvent>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct XidEvent {
    /// Of the last of its repeats.
    pub serial: u64,
    #[serde(default)]
    pub repeats: u32,
    pub slot: usize,
    pub xid: u32,
}

impl Driver {
    pub fn last_serial(&self) -> u64 {
        self.xids.last().map_or(0, |event| event.serial)
    }

    pub fn send_xids(&mut self, slot: usize, xid: u32, times: u32) {
        let (serial, repeats) = (self.last_serial() + u64::from(times), times.saturating_sub(1));
        self.xids.push(XidEvent { serial, repeats, slot, xid });
        self.xids.drain(..self.xids.len().saturating_sub(XIDS_KEPT));
    }
}

/// What the driver knows of one GPU, besides its readings.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Attachment {
    /// Programs that have it open and run nothing on it. One that has let go leaves its place empty.
    pub clients: Vec<Option<String>>,
    pub is_persistent: bool,
    pub is_persistent_at_boot: bool,
    /// Persistence mode was turned off by a command, so the driver stops the GPU when nobody has it open.
    #[serde(default)]
    pub stops_when_closed: bool,
    /// In MIG mode, how many processes run on each instance.
    pub instances: Option<Vec<u32>>,
    /// By link. Not for the switches of a newer GPU than Volta, since every call pays for the size of the state.
    pub link_ends: Vec<Option<PciAddress>>,
}
