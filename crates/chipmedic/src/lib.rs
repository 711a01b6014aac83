//! The agent and its command line.

#![forbid(unsafe_code)]

mod agent;
mod cli;
mod config;
mod control;
mod die_policy;
mod errand;
mod external_command;
mod host;
mod kernel_log;
mod logging;
mod paint;
mod probe;
mod repeats;
mod scan;
mod screen;
mod spelling;
mod store;
mod usage;
mod view;
mod vnpu_job;

pub use cli::main;

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn catalog() -> Result<chipmedic_core::Catalog, chipmedic_core::CatalogError> {
    chipmedic_core::Catalog::new(&[chipmedic_nvidia::CATALOG, &chipmedic_ascend::catalog()])
}
