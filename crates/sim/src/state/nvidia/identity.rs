//! The kind, address and identifiers of a GPU or NVSwitch.

use serde::{Deserialize, Serialize};

use crate::state::PciAddress;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Kind {
    Gpu(Architecture),
    NvSwitch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Architecture {
    Volta,
    Ampere,
    Hopper,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub kind: Kind,
    /// The 3 of `gpu3`.
    pub number: u32,
    pub pci: PciAddress,
    pub uuid: String,
    pub serial: String,
    pub product: String,
}
