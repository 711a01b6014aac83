//! `status`, once or with `--watch`. It uses no other command, and others borrow its printing.

mod command;
mod print;
mod watch;

pub use self::{
    command::{Args, main},
    print::{ending, print, print_fault, style},
};
