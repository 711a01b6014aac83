//! The operator's own commands for withdrawing a device and giving it back, as on a Slurm node.

mod runner;
mod service;
mod settings;

pub use self::{
    runner::VARIABLES,
    service::HookService,
    settings::{DOCUMENT, HooksSection},
};
