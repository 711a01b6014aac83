//! Kubernetes for any vendor: the device plugin, this node and its pods, who holds which device, Events,
//! evictions, and an operator's view of all nodes.

#![forbid(unsafe_code)]

pub mod allocations;
pub mod annotation;
mod api;
mod backoff;
pub mod brake;
mod dated;
mod error;
pub mod events;
pub mod evictions;
pub mod fake;
pub mod fleet;
pub mod gate;
mod grpc;
pub mod holders;
mod ids;
pub mod node;
pub mod plugin;
pub mod pod_resources;
pub mod pods;
mod retry;
mod retry_after;
pub mod watching;
pub mod wire;

pub use api::{connect, connect_as_operator, is_configured};
pub use backoff::Backoff;
pub use error::Error;
pub use ids::{DeviceKey, GroupId, KubeletId, NumaNode, PodName, PodUid, ResourceName};
pub use pods::{Pod, Pods};

/// Our name as the author of Events and the manager of fields.
const AUTHOR: &str = "chipmedic";

/// Wakes the receivers only if the value is another.
pub fn update<T: PartialEq>(sender: &tokio::sync::watch::Sender<T>, value: T) {
    if *sender.borrow() != value {
        sender.send_replace(value);
    }
}
