//! The one thread that owns the core and the store, and the handle through which all else reaches it.
//! It uses `store` and `view`.

mod counters;
mod handle;
mod incidents;
mod owner;
pub mod series;

pub use self::{
    counters::Counters,
    handle::{EngineHandle, Verb},
    owner::Engine,
};
