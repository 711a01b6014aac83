//! `report`: what an RMA ticket needs about one board.

mod bundle;
mod command;
mod markdown;

pub use self::command::{Args, main};
