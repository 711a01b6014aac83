//! From a status to one verdict, and its words. Pure.

use std::cmp::Reverse;

use chipmedic_core::{DeviceKind, DeviceState, Level, printable};
use serde::Serialize;

use crate::view::{Device, FaultView, SourceState, Status};

/// Where node-problem-detector cuts a message, unless it is told otherwise.
const SUMMARY_BYTES_MAX: usize = 80;

/// From the best to the worst. Blindness may hide anything, but it cancels no known fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(test, derive(serde::Deserialize))]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    Warning,
    Unknown,
    Critical,
}

impl Verdict {
    pub fn nagios_code(self) -> u8 {
        match self {
            Verdict::Ok => 0,
            Verdict::Warning => 1,
            Verdict::Critical => 2,
            Verdict::Unknown => 3,
        }
    }

    pub fn npd_code(self) -> u8 {
        match self {
            Verdict::Ok | Verdict::Warning => 0,
            Verdict::Critical => 1,
            Verdict::Unknown => 2,
        }
    }

    fn word(self) -> String {
        format!("{self:?}").to_uppercase()
    }
}

#[derive(Serialize)]
pub struct Report {
    schema: u32,
    pub verdict: Verdict,
    pub summary: String,
    from_agent: bool,
    /// The worst first.
    problems: Vec<Problem>,
}

#[derive(Serialize)]
struct Problem {
    verdict: Verdict,
    message: String,
    #[serde(skip)]
    brief: String,
    #[serde(skip)]
    level: Option<Level>,
}

impl Problem {
    fn new(verdict: Verdict, brief: &str, more: &str) -> Self {
        Self { verdict, message: printable(&format!("{brief}{more}")), brief: printable(brief), level: None }
    }

    fn of_fault(verdict: Verdict, name: &str, fault: &FaultView) -> Self {
        let more = format!(" ({}): {}; {}", fault.level, fault.meaning, fault.message);
        Self { level: Some(fault.level), ..Self::new(verdict, &format!("{name} {}", fault.code), &more) }
    }

    fn of_device(device: &Device, in_doubt: &[String]) -> Option<Self> {
        let name = &device.name;
        let verdict = match device.state {
            DeviceState::Recovering | DeviceState::Faulty | DeviceState::Isolated => Verdict::Critical,
            _ if in_doubt.contains(name) => {
                let more = ": it shows something that has not lasted long enough to be a fault";
                return Some(Self::new(Verdict::Unknown, &format!("{name} is in doubt"), more));
            }
            DeviceState::Degraded => Verdict::Warning,
            // Only DCGM reads switches, and a node may well go without it.
            DeviceState::Unknown if device.kind == DeviceKind::Accelerator => {
                return Some(Self::new(Verdict::Unknown, &format!("{name} gives no data"), ""));
            }
            DeviceState::Unknown | DeviceState::Healthy => return None,
        };
        Some(match device.faults.iter().find(|fault| fault.level > Level::Note) {
            Some(fault) => Self::of_fault(verdict, name, fault),
            None => Self::new(verdict, &format!("{name} is {}", device.state), ""),
        })
    }
}

impl Report {
    pub fn of(status: &Status, in_doubt: &[String], from_agent: bool) -> Self {
        let blind = status.sources.iter().filter(|source| source.state == SourceState::Blind).map(|source| {
            let reason = format!(": {}", source.reason.as_deref().unwrap_or_default());
            Problem::new(Verdict::Unknown, &format!("{} is blind", source.name), &reason)
        });
        let mut problems: Vec<Problem> = blind.collect();
        // A blind source is the better explanation.
        let explained = !problems.is_empty();
        let devices = status.devices.iter().filter(|it| !(explained && it.state == DeviceState::Unknown));
        problems.extend(devices.filter_map(|device| Problem::of_device(device, in_doubt)));
        for fault in status.node_faults.iter().filter(|fault| fault.level > Level::Note) {
            let verdict = if fault.level.effects().withdrawn { Verdict::Critical } else { Verdict::Warning };
            problems.push(Problem::of_fault(verdict, "node", fault));
        }
        let healthy = status.devices.iter().filter(|device| device.state == DeviceState::Healthy).count();
        if problems.is_empty() && healthy == 0 {
            problems.push(Problem::new(Verdict::Unknown, "no device is known", ""));
        }
        problems.sort_by_key(|problem| Reverse((problem.verdict, problem.level)));
        let verdict = problems.first().map_or(Verdict::Ok, |worst| worst.verdict);
        let worst = problems.iter().filter(|it| it.verdict == verdict).map(|it| it.brief.as_str());
        let summary = match verdict {
            Verdict::Ok => format!("OK: {healthy} healthy"),
            _ => summary(verdict, &worst.collect::<Vec<_>>()),
        };
        Self { schema: 1, verdict, summary, from_agent, problems }
    }

    pub fn of_failure(cause: &str) -> Self {
        let verdict = Verdict::Unknown;
        let headline = cause.lines().next().unwrap_or_default().trim_end_matches(". Looked for:");
        let summary = summary(verdict, &[&printable(headline)]);
        let problem = Problem::new(verdict, &cause.split_whitespace().collect::<Vec<_>>().join(" "), "");
        Self { schema: 1, verdict, summary, from_agent: false, problems: vec![problem] }
    }

    pub fn for_nagios(&self) -> String {
        let details =
            self.problems.iter().map(|it| it.message.as_str()).filter(|it| !self.summary.contains(it));
        // Nagios takes what follows a bar for performance data.
        [self.summary.as_str()].into_iter().chain(details).collect::<Vec<_>>().join("\n").replace('|', "/")
    }
}

/// As many of the briefs as fit.
fn summary(verdict: Verdict, briefs: &[&str]) -> String {
    let line = |shown: usize| {
        let (named, rest) = briefs.split_at(shown);
        let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
        format!("{}: {}{more}", verdict.word(), named.join(", "))
    };
    (1..=briefs.len()).rev().map(line).find(|line| line.len() <= SUMMARY_BYTES_MAX).unwrap_or_else(|| {
        let mut line = line(briefs.len().min(1));
        line.truncate(line.floor_char_boundary(SUMMARY_BYTES_MAX - 3));
        line + "..."
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_summary_fits_and_cuts_no_character_in_two() {
        assert_eq!(
            summary(Verdict::Critical, &["gpu0 dcgm:VOLATILE_DBE_DETECTED"; 8]),
            "CRITICAL: gpu0 dcgm:VOLATILE_DBE_DETECTED and 7 more"
        );
        let cut = summary(Verdict::Unknown, &[&"故".repeat(40)]);
        assert_eq!(cut, format!("UNKNOWN: {}...", "故".repeat(22)));
    }

    #[test]
    fn foreign_text_is_neither_performance_data_nor_a_terminal_command() {
        assert_eq!(Report::of_failure("a|b\x1b[2J").for_nagios(), "UNKNOWN: a/b [2J");
    }
}
