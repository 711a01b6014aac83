//! Ascend hardware and its kernel driver. The library on top is [`crate::dcmi`].

pub(crate) mod events;
pub(crate) mod fabric;
pub(crate) mod files;
pub(crate) mod model;
pub(crate) mod operations;
pub(crate) mod reset;
pub(crate) mod server;
pub(crate) mod switches;
