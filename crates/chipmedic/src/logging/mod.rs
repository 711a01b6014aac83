//! The agent's log: one line an entry, on standard error and optionally in a file. It uses no other folder.

mod file;
mod subscriber;

pub use self::{
    file::{LogFile, Retention},
    subscriber::{FILE_ONLY, Format, init},
};
