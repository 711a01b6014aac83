//! Runs the core on a node, with no knowledge of any vendor.
//!
//! Each folder may use only those above it in this list:
//!
//! - `files`, `terminal`: reading files, running programs, and printing.
//! - `config`: the configuration file, whose sections are declared by their owners.
//! - `view`: the JSON and the wording of `status`, `events` and `explain`.
//! - `store`: the SQLite file.
//! - `engine`: the one thread that owns the core and the store.
//! - `child`: child processes, in which all vendor code runs.
//! - `sources`: probes, the PCI bus and the kernel log.
//! - `evidence`: saves what an RMA ticket needs.
//! - `self_test`: runs the tests of devices.
//! - `repair`: carries out the core's tasks.
//! - `workloads`: who was on a device when it failed.
//! - `backend`: the traits that vendors and outputs implement. **Start here to add one.**
//! - `outputs`, `control`: hooks, the reboot and HTTP; the socket that commands talk to.
//! - `run`: starts all of these, as a daemon or for one look.

#![forbid(unsafe_code)]

pub mod backend;
pub mod child;
pub mod config;
pub mod control;
pub mod engine;
pub mod environment;
pub mod evidence;
pub mod files;
mod host;
mod names;
pub mod outputs;
pub mod repair;
pub mod run;
pub mod self_test;
pub mod sources;
pub mod spelling;
pub mod store;
mod tasks;
pub mod terminal;
mod usage;
pub mod view;
pub mod workloads;

pub use self::{
    host::{Clock, Host, LinkedLibrary, Simulation, SymbolTable},
    tasks::{block_on, update},
    usage::{Usage, usage},
};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
