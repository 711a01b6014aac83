//! Names, lists and times as the views write them.

use std::time::Duration;

use chipmedic_core::{Maintenance, shortened};
use jiff::Timestamp;

/// Joins as many of the first parts as fit, and counts the rest.
pub fn fitting(parts: &[String], separator: &str, bytes_max: usize) -> String {
    let with = |shown: usize| {
        let (named, rest) = parts.split_at(shown);
        let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
        (named.join(separator), more)
    };
    let mut lines = (1..=parts.len().min(bytes_max)).rev().map(with);
    let fit = lines.find(|(named, more)| named.len() + more.len() <= bytes_max);
    let (named, more) = fit.unwrap_or_else(|| with(parts.len().min(1)));
    shortened(&named, bytes_max.saturating_sub(more.len())) + &more
}

/// `1 node` or `2 nodes`.
pub fn counted(count: impl std::fmt::Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

/// Describes a pause, in words that fit after "paused".
pub fn paused_until(it: &Maintenance) -> String {
    format!("until {:.0}: {}", it.until, it.reason)
}

pub fn age(since: Timestamp, now: Timestamp) -> String {
    roughly(now.duration_since(since).try_into().unwrap_or_default())
}

/// Writes a time in its largest unit: `45s`, `12m`, `3h`, `8d`.
pub fn roughly(time: Duration) -> String {
    match time.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}
