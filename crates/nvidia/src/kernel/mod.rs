//! The faults that NVIDIA's drivers announce in the kernel log.
//!
//! Users can put text of their choice into kernel messages, a process name for one. So a form counts
//! only where the driver's prefix starts the message, and details are read only from the message's end.

mod nvlink;
mod off_bus;
mod sxid;
mod unusable;
mod xid;

use std::{borrow::Cow, path::PathBuf};

use chipmedic_agent::sources::kernel_log::KernelParser;
pub use chipmedic_agent::sources::kernel_log::Line;
use chipmedic_core::{Claim, Code, DeviceInfo, Variant, Vendor};

/// Every line that can be part of a fault holds one of these, so a reader may skip all others unparsed.
pub const MARKERS: [&str; 4] = ["NVRM", SWITCH_PREFIX, "error_detected", BARE_XID];
/// Such a line also holds one of these. They set aside the driver's other messages, which come in floods.
pub const KEYWORDS: [&str; 7] =
    ["Xid", "fallen", "NVIDIA GPU", "installed", "RmInitAdapter", "error_detected", "Probing"];

const GPU_PREFIX: &str = "NVRM: ";
const SWITCH_PREFIX: &str = "nvidia-nvswitch";
/// What is left of an Xid or SXid when a log shipper or `grep -o` has taken the driver's name off.
const BARE_XID: &str = "Xid (PCI:";
/// SXids are numbered from here on, and Xids far below.
const SXID_MIN: u32 = 10_000;

fn report(device: DeviceInfo, code: Code, variant: Option<&str>, message: &str) -> Line {
    let claim = Claim { variant: variant.map(Variant::new), ..Claim::new(code, message) };
    Line { device, claim, retracts: false }
}

/// Reads one log's messages in their order. It has state because one report spans several.
#[derive(Debug, Default)]
pub struct Parser {
    long_form: off_bus::LongForm,
    switches: sxid::Switches,
}

impl Parser {
    /// For the log of this very node, whose `/sys/bus/pci/devices` tells the generation of its switches.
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

/// Whether the message has the look of an Xid or SXid, readable or not.
pub fn is_xid(message: &str) -> bool {
    message.starts_with("NVRM: Xid ") || message.contains(BARE_XID)
}

/// Gives an Xid from a saved log the driver's own name and spacing again.
///
/// Not for the live kernel log, where the exact form is what tells the driver's message from a user's text.
pub fn respelled(message: &str) -> Cow<'_, str> {
    let rest = message.strip_prefix("NVRM:").unwrap_or(message).trim_start();
    let is_whole_word = |rest: &&str| !rest.starts_with(char::is_alphanumeric);
    let rest = rest.strip_prefix('S').unwrap_or(rest);
    let Some(rest) = rest.strip_prefix("Xid").filter(is_whole_word).map(str::trim_start) else {
        return message.into();
    };
    match rest.split_once("): ").and_then(|(_, text)| numbered(text)) {
        Some((SXID_MIN.., _)) if !message.starts_with(GPU_PREFIX) => {
            format!("{SWITCH_PREFIX}: SXid {rest}").into()
        }
        _ => format!("{GPU_PREFIX}Xid {rest}").into(),
    }
}

/// The offsets at which a driver's message may start, in a line of a saved log that has other text before it.
pub fn message_starts(line: &str) -> impl Iterator<Item = usize> {
    let is_start = |rest: &str| {
        let after = rest.strip_prefix(SWITCH_PREFIX).or_else(|| rest.strip_prefix("nvidia "));
        rest.starts_with("NVRM:")
            || rest.strip_prefix('S').unwrap_or(rest).starts_with(BARE_XID)
            || after.is_some_and(|it| it.starts_with(|c: char| c.is_ascii_digit() || c == ':' || c == ' '))
    };
    line.match_indices(['N', 'n', 'S', 'X']).map(|(at, _)| at).filter(move |at| is_start(&line[*at..]))
}

/// Splits `79, more` into the number and what follows.
fn numbered(text: &str) -> Option<(u32, &str)> {
    let (digits, rest) = text.split_once(',').unwrap_or((text, ""));
    Some((decimal(digits)?, rest.trim_start()))
}

fn hex(word: &str) -> Option<u32> {
    u32::from_str_radix(word.strip_prefix("0x")?, 16).ok()
}

/// Unlike `parse`, this takes no sign.
fn decimal(digits: &str) -> Option<u32> {
    digits.bytes().all(|byte| byte.is_ascii_digit()).then(|| digits.parse().ok())?
}

#[cfg(test)]
mod tests;
