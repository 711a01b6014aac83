//! What several sections of the page use.

use std::{cmp::Reverse, collections::BTreeMap};

use chipmedic_agent::view::{Device, IncidentView};
use chipmedic_core::{DeviceState, IncidentKind, printable, shortened};

use crate::cli::fleet::history::{History, stories::Subject};

/// With this, a storm cannot make a page that is too large to open. The figures count every incident.
const TOLD_MAX: usize = 2000;
const TEXT_BYTES_MAX: usize = 400;

/// Prepares foreign text. The template escapes it, but would let a direction override disguise it.
pub fn plain(text: &str) -> String {
    shortened(&printable(text), TEXT_BYTES_MAX)
}

/// The incidents that the page tells in full, and the number by which the script finds each story.
pub struct Index<'a> {
    pub told: Vec<&'a IncidentView>,
    pub untold: usize,
    pub numbers: BTreeMap<Subject<'a>, usize>,
}

impl<'a> Index<'a> {
    pub fn of(history: &History<'a>) -> Self {
        let mut told: Vec<_> = history.records.nodes.iter().flat_map(|node| &node.incidents).collect();
        let untold = told.len().saturating_sub(TOLD_MAX);
        told.sort_by_key(|it| (it.kind, it.ended.is_some(), Reverse(it.began)));
        told.truncate(TOLD_MAX);
        told.sort_by_key(|it| it.began);
        Self { told, untold, numbers: history.stories.keys().copied().zip(0..).collect() }
    }

    pub fn story(&self, subject: Subject<'a>) -> Option<usize> {
        self.numbers.get(&subject).copied()
    }
}

/// How a device is drawn, from the best to the worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Look {
    is_out: bool,
    state: DeviceState,
}

impl Look {
    pub const HEALTHY: Self = Self { is_out: false, state: DeviceState::Healthy };
    pub const UNKNOWN: Self = Self { is_out: false, state: DeviceState::Unknown };

    pub fn of(device: &Device) -> Self {
        Self { is_out: !device.schedulable, state: device.state }
    }

    /// The style sheet has a class of this name.
    pub fn name(self) -> &'static str {
        // Such a device is out for a switch's fault or the node's.
        if self.is_out && self.state < DeviceState::Recovering { "blocked" } else { self.state.as_str() }
    }
}

/// The style sheet has a class of this name.
pub fn kind(kind: IncidentKind) -> &'static str {
    match kind {
        IncidentKind::Fault => "fault",
        IncidentKind::Order => "order",
        IncidentKind::Degraded => "degradation",
    }
}

pub fn percent(part: f64, whole: f64) -> String {
    format!("{:.2}%", if whole > 0.0 { part * 100.0 / whole } else { 0.0 })
}
