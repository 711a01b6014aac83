//! This node's pods, and our requests about them. It uses no other folder.

mod fresh_pods;
mod object;
mod owner;
mod pod;
mod protection;
mod requests;

pub use fresh_pods::FreshPods;
pub(crate) use object::count;
pub use pod::{Container, ContainerKind, Origin, Phase, Pod, Pods};
pub(crate) use protection::parse_policy;
pub use requests::{Failure, Start, annotate, list, none, watch};
pub(crate) use requests::{evict, tell_of_failure};
