//! `fleet`, and the other commands that reach nodes through the Kubernetes API. It uses `status` for colours.

mod access;
mod command;
mod filter;
mod gather;
pub mod history;
pub mod nodes;
mod questions;
pub mod records;
pub mod remote;
mod screen;
#[cfg(test)]
mod tests;

pub use self::{
    access::is_kubectl_plugin,
    command::{Args, main},
};
