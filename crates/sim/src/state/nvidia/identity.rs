//! What a GPU or NVSwitch is. No fault changes it.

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
    /// The number in its short name.
    pub number: u32,
    pub pci: PciAddress,
    pub uuid: String,
    pub serial: String,
    pub product: String,
}
