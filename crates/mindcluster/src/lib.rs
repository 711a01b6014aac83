//! The contract of MindCluster's Ascend device plugin: its flags, files, names and Kubernetes objects.
//!
//! `node_health` puts the core's snapshot into MindCluster's terms. Each output has a task of its own that
//! follows it, so a slow API server delays nothing that the kubelet hears. `service` starts those tasks, and
//! `dropin` joins them to the agent.

#![forbid(unsafe_code)]

mod context;
mod device_info;
pub mod dropin;
mod dynamic_vnpus;
mod events;
mod family310;
pub mod faults;
mod fit;
pub mod flags;
mod go_json;
mod jobs;
mod mirror;
mod names;
mod node;
mod node_health;
mod options;
mod plugin;
mod rank_levels;
mod reset_info;
mod service;
mod topology_copy;

pub use context::{DOCUMENT, Memory};
use fit::UnsupportedOptions;
use plugin::cores::VnpuDriver;

pub use jobs::record::AUTHOR as RECOVERY_AUTHOR;
pub use options::{HotReset, Options, Runtime, Slicing};

/// Where MindCluster keeps its objects.
const NAMESPACE: &str = "kube-system";
