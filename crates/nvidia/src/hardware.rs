//! What the NVML probe says of the node's GPUs, beyond their health.

use chipmedic_core::{DeviceId, DeviceIndex, PciAddress};
use serde::{Deserialize, Serialize};

/// Its serde form is stored, so it may only be added to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hardware {
    /// A GPU that no longer answers stays as it was last seen.
    pub gpus: Vec<Gpu>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gpu {
    /// Its UUID.
    pub id: DeviceId,
    pub index: DeviceIndex,
    pub pci: Option<PciAddress>,
    /// The N of `/dev/nvidiaN`.
    pub minor: Option<u32>,
    pub numa_node: Option<u32>,
    /// None unless it is in MIG mode.
    pub instances: Option<Vec<Instance>>,
}

/// A MIG device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Instance {
    /// `MIG-…`
    pub uuid: String,
    /// Its place among the GPU's MIG devices.
    pub index: u32,
    /// What an Xid calls `GPU-I`.
    pub gpu_instance: u32,
}
