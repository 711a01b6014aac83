//! Names, lists and times as the views write them.

use std::time::Duration;

use chipmedic_core::{DeviceId, Snapshot, shortened};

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

pub(super) fn name_of(id: &DeviceId, snapshot: &Snapshot) -> String {
    let view = snapshot.devices.iter().find(|view| view.device.info.id == *id);
    view.map_or_else(|| format!("device {id}"), |view| view.device.name.clone())
}

/// In its largest unit: `45s`, `12m`, `3h`, `8d`.
pub fn roughly(time: Duration) -> String {
    match time.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}
