//! How an A5's chips reach each other and the rest of the cluster, as far as files and network interfaces tell:
//! the topology, the uplinks and the DPUs. It uses no other folder.

mod dpu_config;
mod dpus;
mod interfaces;
mod wiring;

pub(crate) use self::{dpus::DpuFinder, wiring::WiringReader};
pub use crate::hardware::{Eid, Uplink, Wiring};
