//! The contract of MindCluster's Ascend device plugin: its flags, files, names and Kubernetes objects.
//!
//! `picture` puts the core's snapshot into MindCluster's terms. Each output has a task of its own that
//! follows it, so a slow API server delays nothing that the kubelet hears.

#![forbid(unsafe_code)]

mod device_info;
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
mod retry;
mod service;
mod topology_copy;

pub use device_info::Switches;
pub use fit::UnsupportedOptions;
pub use options::{HotReset, Options, Runtime, Slicing};
pub use plugin::{cores::VnpuDriver, recorded::chips_of};
pub use service::{Agent, Catalogs, Hints, Memory, Service};

/// Where MindCluster keeps its objects.
const NAMESPACE: &str = "kube-system";
