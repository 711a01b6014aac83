//! What tells the engine about the hardware: each backend's probes, the PCI bus and the kernel log.
//! It uses `engine`, `child`, `store` and `files`.

pub mod bus;
pub mod kernel_log;
mod pause;
mod probe;
mod repeats;
mod supervisor;

pub use self::{
    pause::{Pause, ProbeHandle, pause},
    probe::{Demand, PROBE_DEADLINE, Pace, ProbeSettings, ProbeSpec, ProbeStart},
    supervisor::{ProbeFilter, Supervisor},
};
