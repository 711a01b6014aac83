//! The open store.
//!
//! Opening only reads, so an agent starts on a disk that is full or read-only. Each commit sees to
//! whatever is still needed for writing.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File, TryLockError},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use chipmedic_core::{Event, EventId, Incident};
use rusqlite::{Connection, ErrorCode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tracing::{error, warn};

use super::{
    StoreError,
    aside::{self, kept_aside},
    copy,
    document::{Document, DocumentKinds, Documents, NODE},
    incidents::{self, IncidentQuery, IncidentWrites},
    layout::{LOG, has_left, path_in},
    reading,
    writing::Writer,
};

#[derive(Default)]
pub struct Store {
    dir: PathBuf,
    /// The folder itself, which can be locked though it is read-only. A copy has none, and writes nothing.
    lock: Option<File>,
    kinds: DocumentKinds,
    /// Every document, so that a new file can be filled.
    pub(super) documents: Documents,
    unwritten: BTreeSet<String>,
    history_end: EventId,
    /// What is wrong with the file, until it has been moved aside.
    damage: Option<String>,
    has_kept_aside: bool,
    is_copy_current: bool,
    pub(super) writer: Option<Writer>,
}

impl Store {
    /// Locks the folder for an agent. From a damaged file it takes what can be trusted.
    pub fn open(dir: &Path, kinds: &DocumentKinds) -> Result<Self, StoreError> {
        let folder_error = |cause| StoreError::Folder { path: dir.to_owned(), cause };
        fs::DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(folder_error)?;
        let lock = File::open(dir).map_err(folder_error)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { lock: Some(lock), ..Self::read(dir, kinds)? }),
            Err(TryLockError::WouldBlock) => Err(StoreError::InUse(dir.to_owned())),
            Err(TryLockError::Error(cause)) => Err(folder_error(cause)),
        }
    }

    /// Reads the state without locking or writing it, for commands other than `run`. Damage is an error.
    pub fn copy_of(dir: &Path, kinds: &DocumentKinds) -> Result<Self, StoreError> {
        let mut store = Self::read(dir, kinds)?;
        match store.damage.take() {
            Some(cause) => Err(store.damaged(cause)),
            None => Ok(store),
        }
    }

    pub fn blank(dir: &Path) -> Self {
        Self { dir: dir.to_owned(), ..Self::default() }
    }

    /// As [`Self::copy_of`], but of a damaged file it takes what an agent would.
    pub fn read(dir: &Path, kinds: &DocumentKinds) -> Result<Self, StoreError> {
        let reading::Contents { mut documents, history_end, damage } = reading::contents(dir, kinds)?;
        // The last agent may have died between moving a damaged file and filling the new one.
        if documents.is_empty()
            && damage.is_none()
            && let Some(kept) = aside::newest(dir).and_then(|place| reading::contents(&place, kinds).ok())
        {
            documents = kinds.salvage(&kept.documents);
        }
        let has_kept_aside = kept_aside(dir).is_some();
        Ok(Self { documents, history_end, damage, has_kept_aside, kinds: kinds.clone(), ..Self::blank(dir) })
    }

    fn damaged(&self, cause: impl ToString) -> StoreError {
        StoreError::Damaged { path: path_in(&self.dir), cause: cause.to_string() }
    }

    fn error(&self, cause: rusqlite::Error) -> StoreError {
        StoreError::Sqlite { path: path_in(&self.dir), cause }
    }

    /// Why the state may lack something, until a person has dealt with that.
    pub fn doubt(&mut self) -> Option<String> {
        if let Some(cause) = &self.damage {
            return Some(format!("{} is damaged ({cause})", path_in(&self.dir).display()));
        }
        let doubt = self.has_kept_aside.then(|| kept_aside(&self.dir)).flatten();
        self.has_kept_aside = doubt.is_some();
        doubt
    }

    /// The document, or its default if none is stored.
    pub fn load<T: DeserializeOwned + Default>(&self, document: &Document<T>) -> Result<T, StoreError> {
        let name = &*document.name;
        let parsed = self.documents.get(name).map(|json| serde_json::from_str(json)).transpose();
        parsed.map(Option::unwrap_or_default).map_err(|cause| self.damaged(format!("{name}: {cause}")))
    }

    /// Writes all or nothing, and syncs it to disk. Returns the id of the history's last event.
    pub fn commit(
        &mut self,
        documents: &BTreeMap<String, Value>,
        events: &[Event],
        incidents: &IncidentWrites,
    ) -> Result<EventId, StoreError> {
        for (name, value) in documents {
            self.documents.insert(name.clone(), value.to_string());
            self.unwritten.insert(name.clone());
        }
        if self.lock.is_some() {
            self.write(events, incidents)?;
        }
        self.unwritten.clear();
        self.history_end.0 = self.history_end.0.saturating_add(events.len().try_into().unwrap_or(0));
        // Whatever withdraws a device or gives it back is a serious event, so noise needs no new copy.
        self.is_copy_current &= !events.iter().any(Event::is_serious)
            && documents.keys().all(|it| *it == NODE.name || !self.kinds.outlives_damage(it));
        self.renew_copy();
        Ok(self.history_end)
    }

    /// A copy that cannot be written is tried again at the next commit.
    fn renew_copy(&mut self) {
        if self.lock.is_some() && !self.is_copy_current {
            self.is_copy_current =
                copy::write(&self.dir, &self.kinds.salvage(&self.documents), self.history_end).is_ok();
        }
    }

    /// Leaves everything in the database file, so that a copy of that one file is a backup.
    pub fn close(mut self) {
        if let Some(Err(cause)) = self.writer.take().map(Writer::close) {
            warn!("{}; its latest writes stay in {LOG}", self.error(cause));
        }
    }

    fn write(&mut self, events: &[Event], incidents: &IncidentWrites) -> Result<(), StoreError> {
        // Writes to a file without a name succeed, and are lost.
        if self.lock.as_ref().is_some_and(|lock| lock.metadata().is_ok_and(|it| has_left(&it, &self.dir))) {
            return Err(StoreError::Gone(self.dir.clone()));
        }
        if self.writer.as_ref().is_some_and(|writer| writer.has_lost_its_files(&self.dir)) {
            self.give_up("it was removed or replaced under the agent".to_owned());
        }
        let mut writer = self.writer.take().map_or_else(|| self.open_writer(), Ok)?;
        let unwritten = self.documents.iter().filter(|(name, _)| self.unwritten.contains(*name));
        let outcome = writer.write(&self.dir, unwritten, self.history_end, events, incidents);
        // A file that was read-only when it was opened stays so to that connection.
        let code = outcome.as_ref().err().and_then(rusqlite::Error::sqlite_error_code);
        self.writer = Some(writer).filter(|_| code != Some(ErrorCode::ReadOnly));
        outcome.map_err(|cause| self.refused(cause))
    }

    fn open_writer(&mut self) -> Result<Writer, StoreError> {
        if let Some(cause) = &self.damage {
            let place = aside::keep(&self.dir)
                .map_err(|cause| StoreError::Folder { path: self.dir.clone(), cause })?;
            error!(
                "{} is damaged ({cause}), and is kept in {}",
                path_in(&self.dir).display(),
                place.display()
            );
            (self.damage, self.has_kept_aside) = (None, true);
        }
        (self.unwritten, self.is_copy_current) = (self.documents.keys().cloned().collect(), false);
        Writer::open(&self.dir).map_err(|cause| self.refused(cause))
    }

    fn refused(&mut self, cause: rusqlite::Error) -> StoreError {
        if matches!(cause.sqlite_error_code(), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)) {
            self.give_up(cause.to_string());
        }
        self.error(cause)
    }

    fn give_up(&mut self, damage: String) {
        self.damage = Some(damage);
        self.writer.take().into_iter().for_each(Writer::abandon);
    }

    pub fn history_end(&self) -> EventId {
        self.history_end
    }

    /// The newest `limit` events after `after`, up to and including `until`, the oldest first.
    pub fn events(
        &self,
        after: EventId,
        until: EventId,
        limit: usize,
    ) -> Result<Vec<(EventId, Event)>, StoreError> {
        self.query(|connection| reading::events(connection, after, until, limit))
    }

    /// The next event that is still kept.
    pub fn event_after(&self, id: EventId) -> Option<EventId> {
        let query = "SELECT min(id) FROM history WHERE id > ?";
        self.query(|it| it.query_row(query, [id.0], |row| row.get::<_, Option<i64>>(0))).ok()?.map(EventId)
    }

    /// The first `limit` of them, the oldest first. A copy has none.
    pub fn incidents(&self, query: IncidentQuery, limit: u32) -> Result<Vec<Incident>, StoreError> {
        if self.is_copy() {
            return Ok(Vec::new());
        }
        self.query(|connection| incidents::read(connection, query, limit))
    }

    /// None while no incident that withdrew a device can have been dropped.
    pub fn incidents_whole_since(&self) -> Option<jiff::Timestamp> {
        self.query(incidents::whole_since).ok()?
    }

    pub fn is_copy(&self) -> bool {
        self.lock.is_none()
    }

    fn query<T: Default>(
        &self,
        read: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T, StoreError> {
        let found = match &self.writer {
            Some(writer) => read(&writer.connection),
            None if self.damage.is_some() || self.history_end == EventId::default() => Ok(T::default()),
            None => reading::open(&self.dir).and_then(|connection| read(&connection)),
        };
        found.map_err(|cause| self.error(cause))
    }
}
