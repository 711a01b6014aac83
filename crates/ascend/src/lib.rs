//! Huawei Ascend NPUs in the core's terms.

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
pub use codes::{CARD_DROP, LINK_DOWN, code, dpu_all_down, dpu_one_down, source};
