//! DCMI's C functions. They check their arguments and leave the work to `dcmi` and the folders below it.
//!
//! They share one contract, DCMI's own: a pointer is null or valid for what the function's
//! documentation says it points to. Null is refused. Text is `u8`, since C's `char` is signed on
//! x86-64 and unsigned on aarch64.

#![allow(unsafe_code)]

mod abi;
mod boundary;
mod health;
mod identity;
mod info;
mod inventory;
mod reset;
mod switches;
pub(crate) mod symbols;
mod urma;
mod vnpus;
