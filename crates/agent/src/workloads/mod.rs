//! Who was on a device when it failed. It uses `sources` and all that that uses.
//!
//! `strikes` says when a fault hit which devices. `stays` remembers the processes that the probes have listed, as
//! `identity` reads them, and `follow` joins the two. The crate `kubernetes` does the same for pods.

mod follow;
mod identity;
mod stays;
mod strikes;

pub use self::{
    follow::{Annotator, ProcessNames, Workloads},
    stays::{Stay, Stays},
    strikes::{KEPT_FOR, Place, Strike, Strikes, reaches, was_there},
};
