//! NVIDIA GPUs and NVSwitches in the core's terms.
//!
//! `kernel` parses the driver's log lines, `dcgm` and `nvml` call the two libraries in a child process, and
//! `rules` judges what either reads. `backend` joins them to the agent, and nothing here uses it.

pub mod backend;
pub mod dcgm;
pub mod device;
pub mod hardware;
pub mod kernel;
pub mod kubelet;
mod linking;
pub mod nvml;
mod rules;

pub use chipmedic_agent::SymbolTable;

/// Our grades for Xids, SXids, DCGM's codes and the checks that we add.
pub const CATALOG: &str = concat!(include_str!("catalog/kernel.toml"), include_str!("catalog/readings.toml"));
