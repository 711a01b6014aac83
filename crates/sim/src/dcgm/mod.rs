//! `libdcgm`: what its calls answer, worked out from the engines in `state::dcgm`.
//!
//! `ffi` holds the C functions; nothing else here is `unsafe`. This folder uses `nvidia`, `node` and `state`.

mod ffi;
mod health;
mod incident;
mod library;
mod view;
mod xid;

pub(crate) use self::ffi::symbols::address_of;
pub use self::{ffi::symbols::symbol, library::attach};
use self::{
    library::{Handle, Request},
    view::{Sample, View},
};
