//! Soft sharing: pods get percents of one chip, and a library in each container keeps it within its quota.
//!
//! The real devices stay whole chips. Only the kubelet sees a hundred ids for each. It uses `volcano`.

mod disk;
mod occupancy;
mod quota;
mod sweeper;

pub use disk::prepare;
pub use occupancy::{pair, with_room};
pub use sweeper::sweep;
