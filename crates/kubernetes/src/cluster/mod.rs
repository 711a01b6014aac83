//! The outputs of `run` in Kubernetes, each a task of its own: conditions, Events, marks on the node, evictions,
//! the shared device plugin and the relay. It may use `pods`, `dra`, `holders`, `plugin`, `relay` and `node`.

mod allocations;
pub mod conditions;
mod context;
mod dra;
mod dra_view;
mod drain;
mod dropped;
mod event_builder;
mod events;
mod hung_jobs;
mod injection;
mod maintenance;
mod mistyped;
mod orders;
mod outages;
mod plugin;
mod pod_conditions;
mod recent_pods;
mod relay;
mod report;
mod spec;
mod start;
mod struck_pods;
pub mod summary;
mod taint;
mod wording;

use self::context::Context;

pub use self::{
    conditions::KINDS as CONDITIONS,
    events::{DOCUMENT, Memory},
    outages::WINDOW_DAYS as OUTAGE_DAYS,
    spec::{ClusterSpec, DevicesOf},
};
pub(crate) use self::{
    pod_conditions::FailureRule,
    spec::{FenceKind, KnownVendor},
    start::{name_pods, start},
};
