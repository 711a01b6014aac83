//! The relay: it offers the resources of the vendor's own device plugin to the kubelet, with our health.

mod allocator;
mod health;
mod service;

pub use service::start;
