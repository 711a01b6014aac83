//! Exports the simulator's C functions, so that another program can load it as a vendor's library.
//!
//! The binary must not depend on this crate. `cargo bench` builds the binary's dependencies twice, to abort
//! and to unwind, and both builds of a crate with a shared object would get the same file names.

use chipmedic_simulator as _;
