//! DCGM as a source: `library` calls it, `session` keeps its watches, `judge` reads what they show,
//! and `watcher` decides when to do which.

mod abi;
mod codes;
mod fields;
mod incidents;
mod judge;
mod library;
mod resets;
mod session;
mod settings;
mod trends;
pub mod vocabulary;
mod watcher;
mod xids;

pub use resets::Resets;
pub use settings::{Address, AddressError, Endpoint, Settings, Unbridged};
pub use watcher::{Watcher, find_library};

pub use crate::SymbolTable;
