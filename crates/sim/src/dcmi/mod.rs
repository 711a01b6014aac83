//! `libdcmi`, Huawei's library for Ascend NPUs, in both generations of its interface.
//!
//! `ffi` holds the C functions; nothing else here is `unsafe`. This folder uses `ascend`, `node` and `state`.

mod ffi;
mod library;
mod status;
mod subscription;
mod view;

pub(crate) use self::ffi::symbols::address_of;
pub use self::{ffi::symbols::symbol, library::attach};
use self::{
    status::{Failure, Outcome},
    view::{Address, View},
};
