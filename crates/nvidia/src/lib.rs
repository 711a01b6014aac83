//! NVIDIA GPUs and NVSwitches in the core's terms.
//!
//! Each module may use only those above it in this list:
//!
//! - `device`, `hardware`, `linking`: device names, the stored description of the GPUs, and loading a library.
//! - `kubelet`: NVIDIA's names in Kubernetes.
//! - `kernel`: parses the driver's log lines.
//! - `rules`: judges what DCGM or NVML reads.
//! - `dcgm`, `nvml`: call the two libraries, in a child process.
//! - `backend`: joins all of these to the agent.

pub mod backend;
pub mod dcgm;
pub mod device;
mod hardware;
pub mod kernel;
mod kubelet;
mod linking;
pub mod nvml;
mod rules;

/// Our grades for Xids, SXids, DCGM's codes and the checks that we add.
pub const CATALOG: &str = concat!(include_str!("catalog/kernel.toml"), include_str!("catalog/readings.toml"));
