//! Carries out the core's tasks: each `DeviceOp` in a child, through its backend's `ResetDriver`.
//! It uses `self_test`, `evidence`, `sources`, `engine` and `child`.

mod dispatch;
pub mod locks;
mod request;
mod runner;
mod waits;

pub(crate) use self::dispatch::{Route, dispatch};
pub use self::{
    request::{OpRequest, ResetSettings},
    runner::{OpRunner, RESET_WITHIN},
};
