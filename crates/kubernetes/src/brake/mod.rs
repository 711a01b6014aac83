//! The fleet's brake: a few slot Leases, and one more that counts disruptions and can pause all repairs.
//!
//! There is no controller. Each write carries the version that was read, so of two nodes one loses.
//! It uses no other folder.

mod follow;
mod lease_state;
mod leases;
mod overview;

pub(crate) use self::{follow::follow, leases::Brake};
pub use self::{
    lease_state::resume_command,
    overview::{Overview, overviews},
};
