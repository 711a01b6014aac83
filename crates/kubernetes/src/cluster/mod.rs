//! The outputs of `run` in Kubernetes, each a task of its own: conditions, Events, marks on the node, evictions
//! and the shared device plugin. It may use `pods`, `holders`, `plugin` and `node`.

mod allocations;
pub mod conditions;
mod context;
mod drain;
mod event_builder;
mod events;
mod orders;
mod outages;
mod plugin;
mod recent_pods;
mod report;
mod spec;
mod start;
pub mod summary;
mod taint;
mod wording;

use self::context::Context;

pub use self::{
    conditions::KINDS as CONDITIONS,
    events::{DOCUMENT, Memory},
    outages::WINDOW_DAYS as OUTAGE_DAYS,
    spec::ClusterSpec,
};
pub(crate) use self::{
    spec::{FenceKind, KnownVendor},
    start::start,
};
