//! Huawei Ascend NPUs in the core's terms.
//!
//! `dcmi` calls the driver's libraries in a child process, with `dpu`, `fabric` and `switches` for the parts
//! around the chips. `backend` joins it to the agent, and nothing here uses it.

pub mod backend;
mod catalog;
mod codes;
pub mod dcmi;
pub mod device;
mod dpu;
pub mod fabric;
pub mod hardware;
pub mod recovery;
mod reset_groups;
pub mod switches;
pub mod vnpu;

pub use catalog::catalog;
pub use codes::{CARD_DROP, LINK_DOWN, NAME, code, dpu_all_down, dpu_one_down, source};
