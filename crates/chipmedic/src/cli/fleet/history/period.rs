//! A span of time, and what of an incident falls within it.

use chipmedic_agent::view::IncidentView;
use jiff::Timestamp;
use serde::Serialize;

#[derive(Clone, Copy, Serialize)]
pub struct Period {
    pub since: Timestamp,
    pub until: Timestamp,
}

impl Period {
    pub fn hours(self) -> f64 {
        self.hours_of(self.since, self.until)
    }

    /// The length of the part of that time which lies in the period.
    pub fn hours_of(self, from: Timestamp, until: Timestamp) -> f64 {
        (until.min(self.until).duration_since(from.max(self.since)).as_secs_f64() / 3600.0).max(0.0)
    }

    /// The end is not checked, since a node's clock may be ahead of ours.
    pub fn saw_begin(self, incident: &IncidentView) -> bool {
        // An order or a degradation may turn into a fault long after it began.
        let cause = incident.faults.iter().find(|it| it.code == incident.code);
        cause.map_or(incident.began, |it| it.since.max(incident.began)) >= self.since
    }

    pub fn lost_gpu_hours<'a>(self, incidents: impl IntoIterator<Item = &'a IncidentView>) -> f64 {
        let of_outages = |it: &'a IncidentView| {
            it.outages.iter().map(move |out| self.hours_of(out.from, out.until.unwrap_or(known_until(it))))
        };
        // `sum` gives -0 for an empty list.
        incidents.into_iter().flat_map(of_outages).fold(0.0, |sum, hours| sum + hours)
    }
}

/// Its end or, while it is open, when we last heard of it.
pub fn known_until(incident: &IncidentView) -> Timestamp {
    incident.ended.unwrap_or(incident.as_of)
}
