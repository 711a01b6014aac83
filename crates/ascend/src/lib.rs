//! Huawei Ascend NPUs in the core's terms.
//!
//! `fabric` and `switches` describe the parts around the chips. `dcmi` uses both, and calls the driver's libraries
//! in a child process. `backend` joins all that to the agent. The single files use no folder, except that `catalog`
//! uses `switches`.

pub mod backend;
mod catalog;
mod codes;
pub mod dcmi;
pub mod device;
pub mod fabric;
pub mod hardware;
pub mod recovery;
mod reset_groups;
pub mod switches;
pub mod vnpu;

pub use catalog::catalog;
pub use codes::{CARD_DROP, LINK_DOWN, NAME, code, dpu_all_down, dpu_one_down, source};
