//! The contract of NVSentinel's `gpu_health_monitor`: its flags, files, health events and metrics.
//!
//! Each module may use only those above it in this list:
//!
//! - `wire`: the platform-connector's gRPC messages.
//! - `settings`, `metadata`, `metrics`: the monitor's flags and files, the collector's file, and the metrics.
//! - `grading`, `screen`: apply those settings to our catalog and to DCGM's readings.
//! - `report`: sends health events.
//! - `dropin`: joins all of these to the agent.

#![forbid(unsafe_code)]

pub mod dropin;
mod grading;
pub mod metadata;
pub mod metrics;
pub mod report;
mod screen;
pub mod settings;
pub mod wire;
