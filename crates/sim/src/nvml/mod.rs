//! `libnvidia-ml`: what its calls answer.
//!
//! `ffi` holds the C functions; nothing else here is `unsafe`. This folder uses `nvidia`, `node` and `state`.

mod ffi;
mod gpu;
mod library;
mod mig;

pub(crate) use self::ffi::symbols::address_of;
pub use self::{ffi::symbols::symbol, library::attach};
use self::{
    gpu::{Gpu, Handle, handle},
    library::{Failure, Outcome},
};
