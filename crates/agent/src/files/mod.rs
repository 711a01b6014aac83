//! Reads files and runs other programs, within limits of memory and time. It uses no other folder.

pub mod command;
mod output;
pub mod process;
pub mod program;
mod read;

pub use self::{
    output::Output,
    read::{Error, bytes, can_write_in, decode, open_nonblocking, text, text_at_start, text_or_pipe},
};
