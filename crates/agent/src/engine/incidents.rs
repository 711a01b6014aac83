//! Keeps the core's journal of incidents and the store in step.

use std::sync::Arc;

use chipmedic_core::{Annotation, Event, EventId, Incident, IncidentId, Journal, Snapshot};
use jiff::Timestamp;
use tracing::error;

use crate::store::{IncidentQuery, IncidentWrites, JOURNAL, JournalPosition, Store, StoreError};

/// Ended incidents that are held in memory while the store refuses them.
const UNSTORED_MAX: usize = 2000;
const PAGE: u16 = 250;

pub(super) struct Incidents {
    journal: Journal,
    pub history_since: Timestamp,
    pub unstored: IncidentWrites,
    pub open: Arc<[Incident]>,
    pub changes: u64,
}

impl Incidents {
    /// Also makes incidents of the events that a release without them has stored, before an upgrade or after a
    /// rollback.
    pub fn load(store: &Store, now: Timestamp) -> Result<Self, StoreError> {
        let position = store.load(&JOURNAL)?;
        let only_open = IncidentQuery { since: Some(Timestamp::MAX), ..IncidentQuery::default() };
        let open = store.incidents(only_open, u32::MAX).inspect_err(|cause| error!("{cause}"));
        let open = open.unwrap_or_default();
        let mut incidents = Self {
            open: open.clone().into(),
            journal: Journal::resume(position.last_incident, open),
            history_since: position.history_since.unwrap_or(now),
            unstored: IncidentWrites::default(),
            changes: 0,
        };
        if !store.is_copy() {
            incidents.replay(store, position.last_event);
            incidents.allow_for_pruning(store);
        }
        Ok(incidents)
    }

    fn replay(&mut self, store: &Store, mut after: EventId) {
        let mut batch: Vec<(EventId, Event)> = Vec::new();
        while after < store.history_end() {
            let until = store.history_end().min(EventId(after.0.saturating_add(PAGE.into())));
            let page = store.events(after, until, PAGE.into()).inspect_err(|cause| error!("{cause}"));
            for (id, event) in page.unwrap_or_default() {
                // The events that one input has caused share their time.
                if batch.last().is_some_and(|(_, last)| last.time != event.time) {
                    self.replay_batch(std::mem::take(&mut batch));
                }
                batch.push((id, event));
            }
            after = store
                .event_after(until)
                .map_or(store.history_end(), |next| EventId(next.0.saturating_sub(1)));
        }
        self.replay_batch(batch);
    }

    fn replay_batch(&mut self, batch: Vec<(EventId, Event)>) {
        let (ids, mut events): (Vec<EventId>, Vec<Event>) = batch.into_iter().unzip();
        let Some(time) = events.first().map(|it| it.time) else { return };
        self.history_since = self.history_since.min(time);
        self.journal.follow(&mut events);
        self.journal.settle_in_the_past(time);
        self.unstored
            .labels
            .extend(ids.into_iter().zip(events).filter_map(|(id, it)| Some((id, it.incident?))));
    }

    pub fn follow(&mut self, events: &mut [Event]) {
        self.journal.follow(events);
    }

    pub fn settle(&mut self, snapshot: &Snapshot, now: Timestamp) {
        self.journal.settle(snapshot, now);
    }

    /// Moves the journal's changes to [`Self::unstored`], and returns whether anything waits there.
    pub fn collect(&mut self) -> bool {
        let changed = self.journal.take_changed();
        if !changed.is_empty() {
            (self.open, self.changes) = (self.journal.open().cloned().collect(), self.changes + 1);
            self.unstored.records.extend(changed.into_iter().map(|it| (it.id, it)));
        }
        !self.unstored.records.is_empty()
    }

    /// The store may have dropped the oldest to make room.
    pub fn note_stored(&mut self, store: &Store) {
        if std::mem::take(&mut self.unstored).records.values().any(|it| it.ended.is_some()) {
            self.allow_for_pruning(store);
        }
    }

    fn allow_for_pruning(&mut self, store: &Store) {
        self.history_since = self.history_since.max(store.incidents_whole_since().unwrap_or(Timestamp::MIN));
    }

    /// Call it when the store has refused them.
    pub fn bound_unstored(&mut self) {
        let excess = self.unstored.records.len().saturating_sub(UNSTORED_MAX);
        self.unstored.records.extract_if(.., |_, it| it.ended.is_some()).take(excess).for_each(drop);
    }

    pub fn position(&self, last_event: EventId) -> JournalPosition {
        let history_since = Some(self.history_since);
        JournalPosition { last_event, last_incident: self.journal.last_id(), history_since }
    }

    pub fn query(&mut self, store: &Store, query: IncidentQuery) -> Result<Vec<Incident>, StoreError> {
        self.collect();
        let mut found = store.incidents(query, u32::MAX)?;
        found.retain(|it| !self.unstored.records.contains_key(&it.id));
        found.extend(self.unstored.records.values().filter(|it| query.admits(it)).cloned());
        found.sort_by_key(|it| it.id);
        Ok(found)
    }

    pub fn annotate(&mut self, store: &Store, id: IncidentId, annotation: Annotation) {
        if self.journal.annotate(id, annotation.clone()) {
            return;
        }
        self.collect();
        let stored = || store.incidents(IncidentQuery { from: id, since: None }, 1).ok()?.pop();
        let Some(before) = self.unstored.records.get(&id).cloned().or_else(stored) else { return };
        let mut incident = before.clone();
        incident.annotate(annotation);
        if incident.id == id && incident != before {
            self.unstored.records.insert(id, incident);
            self.changes += 1;
        }
    }
}
