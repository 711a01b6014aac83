//! The Unix socket through which commands such as `status` ask a running agent. It uses `engine`, `evidence`,
//! `sources` and `view`.

mod incidents;
pub mod maintenance;
mod protocol;
pub mod questions;
mod report;
pub(crate) mod server;
pub mod testing;

pub use self::protocol::{Away, Client, Request, with_socket_path};
