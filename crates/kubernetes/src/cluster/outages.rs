//! How often each device has gone out of service lately, by the history.

use std::collections::{BTreeMap, BTreeSet};

use chipmedic_agent::engine::EngineHandle;
use chipmedic_core::{Code, DeviceId, Event, EventDetail, EventId, FaultId, Mark};
use jiff::{SignedDuration, Timestamp};

use super::wording::{self, Weight};

pub const WINDOW_DAYS: i64 = 7;
const WINDOW: SignedDuration = SignedDuration::from_hours(WINDOW_DAYS * 24);
const PAGE: usize = 250;

#[derive(Default)]
pub struct Outages {
    cursor: EventId,
    devices: BTreeMap<DeviceId, Record>,
}

#[derive(Default)]
struct Record {
    /// Faults that overlap are one outage.
    standing: BTreeSet<FaultId>,
    beginnings: Vec<(Timestamp, Code)>,
}

/// As much of an event as is needed, since a week of them may be many.
struct Change {
    device: DeviceId,
    fault: FaultId,
    /// None if it no longer bars new work.
    bars: Option<(Timestamp, Code)>,
}

impl Change {
    fn of(event: &Event) -> Option<Self> {
        let (fault, bars) = match &event.what {
            EventDetail::Raised(fault) | EventDetail::Regraded(fault) => {
                (fault, wording::weight(fault) == Weight::Withdraws && Mark::of(&fault.code).is_none())
            }
            EventDetail::Ended { fault, .. } => (fault, false),
            _ => return None,
        };
        let device = fault.device.as_ref()?.info.id.clone();
        Some(Self { device, fault: fault.id, bars: bars.then(|| (event.time, fault.code.clone())) })
    }
}

impl Outages {
    /// The history has gaps in its ids, so it is paged from its end.
    pub async fn catch_up(&mut self, engine: &EngineHandle, end: EventId) {
        let (now, mut until, mut changes) = (Timestamp::now(), end, Vec::new());
        let is_recent = |time: Timestamp| now.duration_since(time) < WINDOW;
        while until > self.cursor {
            let page = engine.events_for_output(self.cursor, until, PAGE).await;
            changes.extend(page.iter().rev().filter_map(|(_, event)| Change::of(event)));
            let Some((id, _)) = page.first().filter(|(_, event)| is_recent(event.time)) else { break };
            until = EventId(id.0.saturating_sub(1));
        }
        self.cursor = end;
        changes.into_iter().rev().for_each(|change| self.apply(change));
        self.devices.retain(|_, record| {
            record.beginnings.retain(|(time, _)| is_recent(*time));
            !record.beginnings.is_empty() || !record.standing.is_empty()
        });
    }

    fn apply(&mut self, change: Change) {
        let record = self.devices.entry(change.device).or_default();
        match change.bars {
            Some(beginning) => {
                record.beginnings.extend(record.standing.is_empty().then_some(beginning));
                record.standing.insert(change.fault);
            }
            None => _ = record.standing.remove(&change.fault),
        }
    }

    /// When each began and with what, the oldest first.
    pub fn of(&self, device: &DeviceId) -> &[(Timestamp, Code)] {
        self.devices.get(device).map_or(&[], |record| &record.beginnings)
    }
}
