//! This node's pods, and our requests about them. It uses no other folder.

mod fresh_pods;
mod object;
mod pod;
mod protection;
mod requests;

pub use fresh_pods::FreshPods;
pub(crate) use object::count;
pub use pod::{Container, ContainerKind, Origin, Phase, Pod, Pods};
pub(crate) use protection::parse_policy;
pub(crate) use requests::evict;
pub use requests::{Start, annotate, list, none, watch};
