//! Training jobs: their names, and the ConfigMaps that tell them of a recovery. It uses no other folder.

mod address;
mod delivery;
pub(crate) mod record;

pub(crate) use address::JobAddress;
pub(crate) use delivery::{clear, deliver};
