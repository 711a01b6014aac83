//! The table of incidents. It follows from the history, so a release without it can still use the file.

use chipmedic_core::{EventId, Incident, IncidentId, IncidentKind};
use jiff::Timestamp;
use rusqlite::{Connection, params};
use tracing::warn;

/// Those that withdrew a device and the rest are bounded apart, as in the history.
const ENDED_KEPT_OF_EACH_KIND: i64 = 1000;

pub(super) const TABLE: &str = "
    CREATE TABLE IF NOT EXISTS incidents
        (id INTEGER PRIMARY KEY, serious INTEGER NOT NULL, ended INTEGER, json TEXT NOT NULL) STRICT;";

#[derive(Clone, Copy, Debug, Default)]
pub struct IncidentQuery {
    /// The lowest id.
    pub from: IncidentId,
    /// Leaves out those that had ended before this time.
    pub since: Option<Timestamp>,
}

impl IncidentQuery {
    pub fn admits(&self, incident: &Incident) -> bool {
        incident.id >= self.from && incident.ended.is_none_or(|ended| Some(ended) >= self.since)
    }
}

/// What a commit writes beside its events.
#[derive(Default)]
pub struct IncidentWrites {
    pub records: std::collections::BTreeMap<IncidentId, Incident>,
    /// Events that were stored without their incident.
    pub labels: Vec<(EventId, IncidentId)>,
}

fn number(id: IncidentId) -> i64 {
    id.0.try_into().unwrap_or(i64::MAX)
}

pub(super) fn write(connection: &Connection, writes: &IncidentWrites) -> rusqlite::Result<()> {
    for incident in writes.records.values() {
        let json = serde_json::to_string(incident)
            .map_err(|cause| rusqlite::Error::ToSqlConversionFailure(cause.into()))?;
        let serious = incident.kind() != IncidentKind::Degraded;
        connection.execute(
            "INSERT OR REPLACE INTO incidents VALUES (?, ?, ?, ?)",
            params![number(incident.id), serious, incident.ended.map(Timestamp::as_second), json],
        )?;
    }
    for (event, incident) in &writes.labels {
        connection.execute(
            "UPDATE history SET json = json_set(json, '$.incident', ?) WHERE id = ?",
            [number(*incident), event.0],
        )?;
    }
    for serious in [false, true].into_iter().filter(|_| writes.records.values().any(|it| it.ended.is_some()))
    {
        connection.execute(
            "DELETE FROM incidents WHERE id IN (SELECT id FROM incidents WHERE serious = ? AND ended NOT NULL
                ORDER BY ended DESC, id DESC LIMIT -1 OFFSET ?)",
            params![serious, ENDED_KEPT_OF_EACH_KIND],
        )?;
    }
    Ok(())
}

pub(super) fn whole_since(connection: &Connection) -> rusqlite::Result<Option<Timestamp>> {
    let query = "SELECT iif(count(ended) >= ?, min(ended), NULL) FROM incidents WHERE serious";
    let second: Option<i64> = connection.query_row(query, [ENDED_KEPT_OF_EACH_KIND], |row| row.get(0))?;
    Ok(second.and_then(|it| Timestamp::from_second(it).ok()))
}

/// The first `limit` of them, the oldest first. One that cannot be parsed is skipped with a warning.
pub(super) fn read(
    connection: &Connection,
    query: IncidentQuery,
    limit: u32,
) -> rusqlite::Result<Vec<Incident>> {
    if !connection.table_exists(None, "incidents")? {
        return Ok(Vec::new());
    }
    let mut statement = connection.prepare(
        "SELECT id, json FROM incidents WHERE id >= ? AND (ended IS NULL OR ended >= ?) ORDER BY id LIMIT ?",
    )?;
    let since = query.since.map_or(i64::MIN, Timestamp::as_second);
    let mut rows = statement.query([number(query.from), since, limit.into()])?;
    let mut incidents = Vec::new();
    while let Some(row) = rows.next()? {
        match serde_json::from_slice(row.get_ref(1)?.as_bytes().unwrap_or_default()) {
            Ok(incident) => incidents.extend(Some(incident).filter(|it| query.admits(it))),
            Err(cause) => warn!("incident {} cannot be read: {cause}", row.get::<_, i64>(0)?),
        }
    }
    Ok(incidents)
}
