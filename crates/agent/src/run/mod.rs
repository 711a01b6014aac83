//! Starts what a `Spec` names. It may use every other folder.
//!
//! The engine has a thread of its own, and so has the kernel log. Everything else is a task on one more
//! thread, and none of those blocks.

mod look;
mod serve;
mod start;

pub use self::{
    look::{Look, Until, look},
    serve::{Exit, run},
};
