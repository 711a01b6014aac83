//! The device plugin: one socket for each resource, kept registered with the kubelet. It uses no other folder.

mod endpoint;
mod folder;
mod preference;
mod resource;
mod service;

pub use endpoint::serve;
pub use preference::prefer;
pub use resource::{Allocator, Device, Health, Placement, Resource};
