//! The kubelet's side: what it is offered, what a container gets, and what pods are told of it. Of the
//! other folders it uses only `jobs`.
//!
//! `view` and `refusal` are the common terms. `cores`, `volcano` and `soft_shares` each have the rules of
//! one mode, and use only those before them. `allocator` holds the state and applies the rules.

mod allocations;
mod allocator;
mod annotations;
mod annotator;
pub(crate) mod cores;
mod offer;
pub(crate) mod recorded;
mod refusal;
mod response;
mod slow_node;
mod small_boards;
mod soft_shares;
#[cfg(test)]
mod tests;
mod view;
mod volcano;

pub(crate) use allocator::{Occupancy, serve};
pub(crate) use offer::InUse;
pub(crate) use view::{CORE_RESOURCE, ChipInventory};
