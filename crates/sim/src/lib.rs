//! Simulated accelerator nodes, behind the vendors' C interfaces.
//!
//! A node is a folder. [`Command`]s change it, and the vendor libraries ([`dcgm`], [`nvml`], [`dcmi`]) read it
//! from inside whichever process calls them. No daemon runs: the folder records when each thing changed,
//! so whatever a sampler would have seen at any moment is worked out on demand.

mod ascend;
mod changes;
mod clock;
mod command;
pub mod dcgm;
pub mod dcmi;
mod device;
mod error;
mod fault;
mod hardware_log;
mod kernel_log;
mod mischief;
mod node;
mod nvidia;
pub mod nvml;
mod operations;
mod pci;
mod state;

pub use clock::Clock;
pub use command::{Command, run_words};
pub use error::Error;
pub use node::Node;
