//! Kubernetes for any vendor: the device plugin, this node's pods, and who holds which device.

#![forbid(unsafe_code)]

mod api;
mod backoff;
pub mod brake;
pub mod client;
mod error;
pub mod fake;
mod grpc;
pub mod holders;
mod ids;
pub mod plugin;
pub mod pod_resources;
pub mod pods;
pub mod wire;

pub use api::{connect, is_configured};
pub use backoff::Backoff;
pub use error::Error;
pub use ids::{DeviceKey, GroupId, KubeletId, NumaNode, PodName, PodUid, ResourceName};
pub use pods::{Pod, Pods};
