//! Joins MindCluster's outputs to the agent, under `run` and under `compat ascend`. It may use every
//! other folder.

mod config;
mod die_policy;
mod liveness;
mod plan;
mod service;
mod vnpu_worker;

pub use self::{
    config::MindclusterSection,
    liveness::ROUTE,
    plan::{plan, plan_compat},
};
