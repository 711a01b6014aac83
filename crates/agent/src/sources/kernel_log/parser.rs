//! What a backend gives the agent, so that its driver's messages are understood.

use chipmedic_core::{Claim, DeviceInfo, Vendor};

/// What one report of the driver says.
#[derive(Clone, Debug, PartialEq)]
pub struct Line {
    pub device: DeviceInfo,
    pub claim: Claim,
    /// The driver takes back what it said earlier under this code.
    pub retracts: bool,
}

/// Reads one log's messages in their order. Users can put text into the kernel's messages, as with a
/// process's name, so a parser must accept only what its driver alone can have written.
pub trait KernelParser: Send {
    /// Takes one message, without any prefix of the log's. It may hold newlines.
    fn message(&mut self, text: &str) -> Option<Line>;

    /// The vendor, if the message says that its driver was loaded, which starts every device afresh.
    fn driver_load(&self, text: &str) -> Option<Vendor>;
}
