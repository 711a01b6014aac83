//! Joins NVSentinel's output to the agent, under `run` and under `compat nvsentinel`. It may use every other folder.

mod compat;
mod config;
mod service;

pub use self::{
    compat::plan_compat,
    config::{NvsentinelSection, plan},
};
