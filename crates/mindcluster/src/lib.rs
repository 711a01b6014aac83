//! The contract of MindCluster's Ascend device plugin: its flags, files, names and Kubernetes objects.
//!
//! Each output has a task of its own, so a slow API server delays nothing that the kubelet hears. A module
//! uses only those on its own line or above:
//!
//! - `options`, `flags`, `go_json`, `config_map`, `names`, `rank_levels`: settings, formats and names.
//! - `faults`, `node_health`: the fault tables, and the core's snapshot in MindCluster's terms.
//! - `jobs`, `plugin`, `mirror`, `fit`: jobs' ConfigMaps, the kubelet's side, and the modes a node can have.
//! - `memory`, `context`: what the outputs store and share.
//! - `device_info`, `node`, `events`, `job_notices`, `topology_copy`: the outputs.
//! - `relay`, `service`, `dropin`: join all these to each other and to the agent.

#![forbid(unsafe_code)]

mod config_map;
mod context;
mod device_info;
pub mod dropin;
mod events;
mod faults;
mod fit;
pub mod flags;
mod go_json;
mod job_notices;
mod jobs;
mod memory;
mod mirror;
mod names;
mod node;
mod node_health;
mod options;
mod plugin;
mod rank_levels;
mod relay;
mod service;
mod topology_copy;

pub use jobs::record::AUTHOR as RECOVERY_AUTHOR;
pub use memory::{DOCUMENT, Memory};
pub use options::{HotReset, Options, Runtime, Slicing};

/// Where MindCluster keeps its objects.
const NAMESPACE: &str = "kube-system";
/// MindCluster's number for an id that the driver does not report.
const UNKNOWN_ID: i32 = -2;
