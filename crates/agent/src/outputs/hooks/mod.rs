//! The operator's commands that withdraw and return a device, as on a Slurm node. It uses no other output.

mod runner;
mod service;
mod settings;

pub use self::{
    runner::VARIABLES,
    service::HookService,
    settings::{DOCUMENT, HooksSection},
};
