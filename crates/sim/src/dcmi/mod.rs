//! `libdcmi`, Huawei's library for Ascend NPUs, in both generations of its interface.
//!
//! `ffi` holds the C functions; nothing else here is `unsafe`. This folder uses `ascend`, `node` and `state`.

mod ffi;
mod library;
mod status;
mod subscription;
mod view;

pub(crate) use ffi::symbols::address_of;
pub use ffi::symbols::symbol;
pub use library::attach;
