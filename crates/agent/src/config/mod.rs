//! The TOML file of `run`. It uses `files`.
//!
//! Each section is a type in the crate that owns it: see [`ConfigSection`]. That type is the only description
//! of its keys. `config show`, the reference page and the chart's schema are made from it.

mod file;
mod hints;
mod mode;
pub mod recovery;
mod section;
pub mod values;

pub use self::{
    file::{ConfigError, ConfigFile},
    mode::Mode,
    section::{Absence, Config, ConfigSection, Fallback, Key, KeyTable, Section},
};
