//! When a fault hit which devices. It does no I/O.

use std::collections::BTreeMap;

use chipmedic_core::{
    DeviceId, DeviceKind, Fault, FaultId, IncidentId, Level, Mark, Publication, Report, Slice, Snapshot,
};
use jiff::{SignedDuration, Timestamp};

/// A job may die of a fault before any source has read of it.
const NOTICED_WITHIN: SignedDuration = SignedDuration::from_secs(10);
/// How long a job that has left, and a fault that has ended, are remembered. Either may be heard of late.
pub const KEPT_FOR: SignedDuration = SignedDuration::from_mins(2);

/// A device, with the slice if it has one that we know.
pub type Place = (DeviceId, Option<Slice>);

/// One time at which a fault was raised, got worse or happened again.
#[derive(Clone, Debug)]
pub struct Strike {
    pub fault: Fault,
    pub time: Timestamp,
    /// None for a note, unless its device has an open incident.
    pub incident: Option<IncidentId>,
}

struct Followed {
    first: Strike,
    latest: Option<Strike>,
    ended: Option<Timestamp>,
}

/// The first and the latest strike of each fault that stands, or has just ended.
#[derive(Default)]
pub struct Strikes(BTreeMap<FaultId, Followed>);

/// Whether a job that came and left at these times may have met a fault at `time`.
pub fn was_there(came: Timestamp, left: Option<Timestamp>, time: Timestamp) -> bool {
    came <= time && left.is_none_or(|left| time.duration_since(left) < NOTICED_WITHIN)
}

/// A switch's fault reaches its vendor's accelerators, and a fault of the node reaches all.
pub fn reaches(fault: &Fault, id: &DeviceId, snapshot: &Snapshot) -> bool {
    match fault.device.as_ref().map(|it| &it.info) {
        Some(faulty) if faulty.kind == DeviceKind::Accelerator => faulty.id == *id,
        // A device that the snapshot lacks may be this vendor's.
        Some(switch) => {
            let held = snapshot.devices.iter().map(|it| &it.device.info).find(|it| it.id == *id);
            held.is_none_or(|it| it.vendor == switch.vendor)
        }
        None => true,
    }
}

impl Strike {
    pub fn hits(&self, (id, slice): &Place, snapshot: &Snapshot) -> bool {
        let names_it = |it: &Report| it.slices.is_empty() || slice.is_none_or(|its| it.slices.contains(&its));
        reaches(&self.fault, id, snapshot) && self.worst_reports().any(names_it)
    }

    /// An escalation names no slice and no process, so it counts only once its cause has gone.
    pub fn worst_reports(&self) -> impl Iterator<Item = &Report> {
        let rank = |it: &Report| (it.escalation.is_none(), it.level);
        let worst = self.fault.reports.iter().map(rank).max();
        self.fault.reports.iter().filter(move |it| Some(rank(it)) == worst)
    }

    /// The incident that lists the jobs that it hit. A note is no part of an incident's cause.
    pub fn blames_for(&self) -> Option<IncidentId> {
        self.incident.filter(|_| self.fault.level > Level::Note)
    }
}

impl Strikes {
    pub fn update(&mut self, latest: &Publication, now: Timestamp) {
        self.0.values_mut().for_each(|it| _ = it.ended.get_or_insert(now));
        for fault in latest.snapshot.faults() {
            let listing =
                latest.open_incidents.iter().filter(|it| it.faults.iter().any(|it| it.id == fault.id));
            let incident = listing.min_by_key(|it| it.kind());
            let is_first = incident.and_then(|it| it.faults.first()).is_some_and(|it| it.id == fault.id);
            if !can_hit_a_job(fault, is_first) {
                continue;
            }
            let strike = |time| Strike { fault: fault.clone(), time, incident: incident.map(|it| it.id) };
            // A fault that has outlasted one incident hits nobody anew in the next.
            let began = incident.map_or(fault.since, |it| it.began.max(fault.since));
            let followed = (self.0.entry(fault.id)).or_insert_with(|| Followed {
                first: strike(began),
                latest: None,
                ended: None,
            });
            followed.ended = None;
            let last = followed.latest.as_mut().unwrap_or(&mut followed.first);
            if fault.count() > last.fault.count() || fault.level > last.fault.level {
                followed.latest = Some(strike(now));
            } else {
                // A device that the kernel knew only by its address may have got its identity since.
                last.fault.device.clone_from(&fault.device);
            }
        }
        self.0.retain(|_, it| it.ended.is_none_or(|ended| now.duration_since(ended).abs() < KEPT_FOR));
    }

    pub fn iter(&self) -> impl Iterator<Item = &Strike> {
        self.0.values().flat_map(|it| [&it.first].into_iter().chain(&it.latest))
    }
}

/// A test has its device to itself, and a mark tells of earlier faults unless it is an order that opens an incident.
fn can_hit_a_job(fault: &Fault, opens_incident: bool) -> bool {
    let is_on_accelerator = fault.device.as_ref().is_some_and(|it| it.info.kind == DeviceKind::Accelerator);
    let is_news = match Mark::of(&fault.code) {
        Some(mark) => opens_incident && matches!(mark, Mark::Isolated | Mark::ResetAsked),
        None => !fault.reports.iter().all(Report::is_from_test),
    };
    is_news && (is_on_accelerator || fault.withdraws())
}
