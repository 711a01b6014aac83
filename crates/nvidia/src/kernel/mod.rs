//! The faults that NVIDIA's drivers announce in the kernel log. This folder uses no other.
//!
//! Users can put text of their choice into kernel messages, a process name for one. So a form counts
//! only where the driver's prefix starts the message, and details are read only from the message's end.

mod nvlink;
mod off_bus;
mod saved_logs;
mod sxid;
mod syntax;
mod unusable;
mod xid;

use std::path::PathBuf;

use chipmedic_agent::sources::kernel_log::KernelParser;
pub use chipmedic_agent::sources::kernel_log::Line;
use chipmedic_core::Vendor;

pub use self::{
    saved_logs::{KEYWORDS, MARKERS, is_xid, message_starts, respelled},
    xid::process_in,
};

/// Reads one log's messages in their order. It has state because one report spans several.
#[derive(Debug, Default)]
pub struct Parser {
    long_form: off_bus::LongForm,
    switches: sxid::Switches,
}

impl Parser {
    /// A parser for this node's own log. Its `/sys/bus/pci/devices` tells the generation of its switches.
    pub fn on_bus(pci_devices: PathBuf) -> Self {
        Self { switches: sxid::Switches::on_bus(pci_devices), ..Self::default() }
    }

    /// Takes one kernel message, without any prefix of the log's. It may hold newlines.
    pub fn message(&mut self, text: &str) -> Option<Line> {
        let text = text.trim_end();
        let finished = self.long_form.message(text);
        finished
            .or_else(|| xid::parse(text))
            .or_else(|| off_bus::parse_short_form(text))
            .or_else(|| unusable::parse(text))
            .or_else(|| self.switches.parse(text))
    }

    /// Takes a later line of a message that a log has split. It can finish a report but never start one.
    pub fn continuation(&mut self, text: &str) -> Option<Line> {
        self.long_form.go_on(text.trim_end())
    }

    /// Whether this message is the first of a report that may take several.
    pub fn opens_report(text: &str) -> bool {
        text.starts_with(off_bus::OPENING)
    }
}

impl KernelParser for Parser {
    fn message(&mut self, text: &str) -> Option<Line> {
        Parser::message(self, text)
    }

    fn driver_load(&self, text: &str) -> Option<Vendor> {
        // This is longer than the name of a process, which starts some kernel messages.
        text.starts_with("NVRM: loading NVIDIA ").then(crate::device::vendor)
    }
}

#[cfg(test)]
mod tests;
