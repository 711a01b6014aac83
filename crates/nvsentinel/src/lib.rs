//! The contract of NVSentinel's `gpu_health_monitor`: its flags, files, health events and metrics.

#![forbid(unsafe_code)]

pub mod dropin;
pub mod grading;
pub mod metadata;
pub mod metrics;
pub mod report;
pub mod screen;
pub mod settings;
pub mod wire;
