//! The program: its commands, its configuration file, and the wiring of the other crates.
//!
//! `cli` may use everything else, and `config` uses `backends`. Only `backends` and `cli/compat` name a
//! vendor's or a drop-in's crate.

#![forbid(unsafe_code)]

mod backends;
mod cli;
mod config;
mod host;
mod logging;

pub use self::{backends::add_backend, cli::main};
