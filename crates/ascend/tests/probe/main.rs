//! The probe on simulated nodes, with the real core behind it.

#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers of tests")]

mod discovery;
mod dpus;
mod faults;
mod links;
mod odd_libraries;
mod repairs;
mod reset_groups;
mod rig;
mod vnpus;
