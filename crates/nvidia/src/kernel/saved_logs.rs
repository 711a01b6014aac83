//! Finds the driver's messages in saved logs, where other programs have added to them or cut them.

use std::borrow::Cow;

use super::syntax::{GPU_PREFIX, SWITCH_PREFIX, numbered};

/// Every line that can be part of a fault holds one of these, so a reader may skip all others unparsed.
pub const MARKERS: [&str; 4] = ["NVRM", SWITCH_PREFIX, "error_detected", BARE_XID];
/// Such a line also holds one of these. They set aside the driver's other messages, which come in floods.
pub const KEYWORDS: [&str; 7] =
    ["Xid", "fallen", "NVIDIA GPU", "installed", "RmInitAdapter", "error_detected", "Probing"];

/// What is left of an Xid or SXid when a log shipper or `grep -o` has taken the driver's name off.
const BARE_XID: &str = "Xid (PCI:";
/// SXids are numbered from here on, and Xids far below.
const SXID_MIN: u32 = 10_000;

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
