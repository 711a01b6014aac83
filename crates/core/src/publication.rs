//! What the engine gives to outputs after each write.

use std::sync::Arc;

use crate::{EventId, Incident, Snapshot};

/// A snapshot, and the last stored event that it includes.
#[derive(Clone, Debug, Default)]
pub struct Publication {
    pub snapshot: Snapshot,
    pub history_end: EventId,
    /// False while the store refuses events, which the history then lacks.
    pub is_stored: bool,
    /// No incident that withdrew a device is missing from this time on.
    pub history_since: jiff::Timestamp,
    pub open_incidents: Arc<[Incident]>,
    /// It rises whenever an incident has changed, ended ones too.
    pub incident_changes: u64,
}
