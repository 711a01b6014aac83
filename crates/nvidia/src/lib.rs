//! NVIDIA GPUs and NVSwitches in the core's terms.

pub mod dcgm;
pub mod device;
pub mod hardware;
pub mod kernel;
pub mod kubelet;
mod linking;
pub mod nvml;
mod rules;

pub use linking::SymbolTable;

/// Our grades for Xids, SXids, DCGM's codes and the checks that we add.
pub const CATALOG: &str = include_str!("catalog.toml");
