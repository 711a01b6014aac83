//! Child processes. It uses no other folder.
//!
//! A call into a vendor's library can hang in the kernel or crash, so none runs in the agent. The agent starts
//! its own program again, as `chipmedic probe` for a source or `chipmedic worker` for one [`Request`].
//! The child's standard input is a socket that carries JSON lines, since vendor libraries print to
//! standard output.

mod serve;
mod spawn;
mod worker;

pub(crate) use self::{serve::write_line, spawn::spawn};
pub use self::{
    serve::{Handler, Request, serve},
    worker::{Worker, WorkerError, call_blocking},
};
