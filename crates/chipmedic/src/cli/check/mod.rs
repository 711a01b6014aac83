//! `check`: one verdict, from the running agent or else from reading the devices itself. It uses `plan`.

mod command;
pub mod verdict;

pub use self::command::{Args, ask_agent, main};
