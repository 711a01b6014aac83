//! DCGM's C functions. They check their arguments and leave the work to `dcgm` and the folders below it.
//!
//! # Safety
//!
//! They share one contract, DCGM's own: a pointer is null or valid for what the function's
//! documentation says it points to, a string ends in NUL, and a versioned struct is initialised and
//! as large as its version word says. Null and misaligned pointers are refused.

#![allow(unsafe_code)]
#![allow(non_snake_case, reason = "the names are DCGM's")]

mod abi;
mod boundary;
mod connection;
mod groups;
mod health;
mod inventory;
pub(crate) mod symbols;
mod values;
