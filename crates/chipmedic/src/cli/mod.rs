//! The commands, one file or folder each. They may use the rest of this crate.

mod arguments;
mod check;
mod commands;
mod compat;
mod config;
mod demo;
mod doctor;
mod events;
mod explain;
mod fleet;
mod generate;
mod incidents;
mod leave;
mod maintenance;
mod orders;
mod place;
mod plan;
#[cfg(test)]
mod reference;
mod report;
mod run;
mod scan;
mod since;
mod status;
mod test;

pub use self::commands::main;
use self::place::Place;
