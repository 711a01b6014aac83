//! Kubernetes for any vendor: the device plugin, this node and its pods, who holds which device, Events,
//! evictions, and an operator's view of all nodes.
//!
//! The folders, each of which uses only earlier ones: `pods`, `dra`, `holders`, `plugin`, `relay`, `node`, `brake`,
//! `cluster` (the outputs of `run`) and `doctor` (which checks what they need). `fake` is for tests.
//!
//! Most single files are helpers below the folders. `allocations`, `evictions`, `exec`, `fleet`, `gate` and `context`
//! (the agent's one view of its node) come just before `cluster`. `service` comes last, and starts everything.

#![forbid(unsafe_code)]

mod allocatable;
pub mod allocations;
pub mod annotation;
mod api;
pub mod brake;
pub mod cluster;
mod config;
mod context;
mod dated;
mod doctor;
mod dra;
pub mod environment;
mod error;
pub mod events;
pub mod evictions;
pub mod exec;
pub mod fake;
pub mod fleet;
pub mod gate;
mod grpc;
pub mod holders;
mod ids;
pub mod names;
pub mod node;
pub mod plugin;
pub mod pod_resources;
pub mod pods;
pub mod relay;
mod retry;
mod retry_after;
mod service;
pub mod watching;
pub mod wire;

pub use api::{connect, connect_as_operator, is_configured};
use chipmedic_agent::update;
pub use config::{BrakeSection, EvictionsSection, KubernetesSection};
pub use context::{NodeContext, NodeSettings};
pub use doctor::{PluginCheck, Right};
pub use dra::Rules as DeviceTaintRules;
pub use error::{Error, has_status};
pub use ids::{DeviceKey, GroupId, KubeletId, NumaNode, PodName, PodUid, ResourceName};
pub use pods::{Pod, Pods};
pub use retry::{Backoff, REQUEST_WITHIN, Retry};
pub use service::{ClusterService, Situation};

/// Our name as the author of Events and the manager of fields.
const AUTHOR: &str = "chipmedic";

/// When a stream ends, the kubelet drops whichever connection it has for the resource by then. So it must
/// see the old one end before the new one registers.
const HANDOVER: std::time::Duration = std::time::Duration::from_millis(100);
