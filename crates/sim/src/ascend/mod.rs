//! Ascend hardware and its kernel driver: what commands and resets do to the chips, and the driver's files.
//! This folder uses `node` and `state`. The library on top of it is [`crate::dcmi`].

pub(crate) mod create;
pub(crate) mod events;
pub(crate) mod fabric;
pub(crate) mod files;
pub(crate) mod operations;
pub(crate) mod ring_reset;
pub(crate) mod switches;
pub(crate) mod vnpus;
