//! `fleet --since` and `fleet --html`: the fleet's incidents as figures, as text and as a page.

mod command;
mod figures;
mod narrowing;
mod page;
mod period;
mod saved;
mod screen;
mod stories;
mod words;

pub use self::{
    command::{Args, Output, main},
    figures::History,
    page::PageFile,
    period::Period,
};
