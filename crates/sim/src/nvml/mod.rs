//! `libnvidia-ml`: what its calls answer.
//!
//! `ffi` holds the C functions; nothing else here is `unsafe`. This folder uses `nvidia`, `node` and `state`.

mod ffi;
mod gpu;
mod library;

pub(crate) use ffi::symbols::address_of;
pub use ffi::symbols::symbol;
pub use library::attach;
