//! The one SQLite file: named JSON documents, and a bounded history.

mod copy;

use std::{
    collections::BTreeMap,
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use chipmedic_core::{Event, EventId, SourceName};
use rusqlite::{Connection, OptionalExtension, params};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

/// Raise it, and add a migration, whenever an older release could misread what is written.
const FORMAT_VERSION: i32 = 2;
/// "chip", to tell our file from another program's.
const APPLICATION_ID: i32 = 0x6368_6970;
/// Serious events and the rest are bounded apart, so that noise never pushes out what matters.
const EVENTS_KEPT_OF_EACH_KIND: i64 = 5000;

const SCHEMA: &str = "
    CREATE TABLE documents (name TEXT PRIMARY KEY, json TEXT NOT NULL) STRICT;
    CREATE TABLE history (id INTEGER PRIMARY KEY, serious INTEGER NOT NULL, json TEXT NOT NULL) STRICT;
    CREATE INDEX history_by_kind ON history (serious, id);";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Document {
    Node,
    Nvsentinel,
    Mindcluster,
    Kubernetes,
    Hooks,
    GpuResets,
    /// What a source's probe last said of the hardware.
    Description(SourceName),
}

impl Document {
    fn name(&self) -> String {
        match self {
            Document::Node => "node".to_owned(),
            Document::Nvsentinel => "nvsentinel".to_owned(),
            Document::Mindcluster => "mindcluster".to_owned(),
            Document::Kubernetes => "kubernetes".to_owned(),
            Document::Hooks => "hooks".to_owned(),
            Document::GpuResets => "gpu-resets".to_owned(),
            Document::Description(source) => format!("description/{source}"),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot use the state folder {path}: {cause}; choose another with --state-dir")]
    Folder { path: PathBuf, cause: io::Error },
    #[error("another agent is using the state folder {0}")]
    InUse(PathBuf),
    #[error(
        "{path} has format version {version}, and this release reads up to {FORMAT_VERSION}; run a newer chipmedic"
    )]
    Newer { path: PathBuf, version: i32 },
    #[error(
        "{path} is damaged or is not chipmedic's ({cause}); move it aside to start without its faults and history"
    )]
    Damaged { path: PathBuf, cause: String },
    #[error("{path}: {cause}")]
    Sqlite { path: PathBuf, cause: rusqlite::Error },
}

pub struct Store {
    connection: Connection,
    path: PathBuf,
    _lock: Option<File>,
}

pub fn path_in(dir: &Path) -> PathBuf {
    dir.join("state.db")
}

impl Store {
    pub fn open(dir: &Path) -> Result<Self, StoreError> {
        let folder_error = |cause| StoreError::Folder { path: dir.to_owned(), cause };
        fs::DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(folder_error)?;
        let lock = File::create(dir.join("lock")).map_err(folder_error)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StoreError::InUse(dir.to_owned()),
            TryLockError::Error(cause) => folder_error(cause),
        })?;
        let path = path_in(dir);
        let connection =
            Connection::open(&path).map_err(|cause| StoreError::Sqlite { path: path.clone(), cause })?;
        let store = Self { connection, path, _lock: Some(lock) };
        store.prepare()?;
        Ok(store)
    }

    /// Writes nothing to a file that is not ours to read.
    fn prepare(&self) -> Result<(), StoreError> {
        let number = |query: &str| {
            self.connection.query_row(query, [], |row| row.get::<_, i32>(0)).map_err(|e| self.error(e))
        };
        let tables = number("SELECT count(*) FROM sqlite_schema")?;
        let set_up = match (number("PRAGMA application_id")?, number("PRAGMA user_version")?) {
            (0, 0) if tables == 0 => format!(
                "BEGIN; {SCHEMA} PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT_VERSION}; COMMIT;"
            ),
            // Version 2 only adds recoveries, which a release that knows none must not drop half-way.
            (APPLICATION_ID, 1) => format!("PRAGMA user_version = {FORMAT_VERSION};"),
            (APPLICATION_ID, FORMAT_VERSION) => String::new(),
            (APPLICATION_ID, version) if version > FORMAT_VERSION => {
                return Err(StoreError::Newer { path: self.path.clone(), version });
            }
            _ => return Err(self.damaged("it has no format version")),
        };
        let tuning = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -256;
            PRAGMA wal_autocheckpoint = 250; PRAGMA journal_size_limit = 1048576;";
        self.connection.execute_batch(&format!("{tuning} {set_up}")).map_err(|cause| self.error(cause))
    }

    fn error(&self, cause: rusqlite::Error) -> StoreError {
        use rusqlite::ErrorCode::{DatabaseCorrupt, NotADatabase};
        match cause.sqlite_error_code() {
            Some(DatabaseCorrupt | NotADatabase) => self.damaged(cause),
            _ => StoreError::Sqlite { path: self.path.clone(), cause },
        }
    }

    fn damaged(&self, cause: impl ToString) -> StoreError {
        StoreError::Damaged { path: self.path.clone(), cause: cause.to_string() }
    }

    pub fn load<T: DeserializeOwned + Default>(&self, document: Document) -> Result<T, StoreError> {
        let query = "SELECT json FROM documents WHERE name = ?";
        let json =
            self.connection.query_row(query, [document.name()], |row| row.get::<_, String>(0)).optional();
        match json.map_err(|cause| self.error(cause))? {
            Some(json) => serde_json::from_str(&json)
                .map_err(|cause| self.damaged(format!("{}: {cause}", document.name()))),
            None => Ok(T::default()),
        }
    }

    /// All or nothing, and on disk when it returns. Gives the end of the history.
    pub fn commit(
        &mut self,
        documents: &BTreeMap<Document, Value>,
        events: &[Event],
    ) -> Result<EventId, StoreError> {
        write(&mut self.connection, documents, events).map_err(|cause| self.error(cause))?;
        self.history_end()
    }

    pub fn history_end(&self) -> Result<EventId, StoreError> {
        let query = "SELECT coalesce(max(id), 0) FROM history";
        self.connection.query_row(query, [], |row| row.get(0)).map(EventId).map_err(|cause| self.error(cause))
    }

    /// The newest `limit` events after `after`, up to and including `until`, the oldest first.
    pub fn events(
        &self,
        after: EventId,
        until: EventId,
        limit: usize,
    ) -> Result<Vec<(EventId, Event)>, StoreError> {
        let read = || -> rusqlite::Result<Vec<(i64, String)>> {
            let query = "SELECT id, json FROM history WHERE id > ? AND id <= ? ORDER BY id DESC LIMIT ?";
            let limit = i64::try_from(limit).unwrap_or(i64::MAX);
            let mut statement = self.connection.prepare(query)?;
            statement.query_map([after.0, until.0, limit], |row| Ok((row.get(0)?, row.get(1)?)))?.collect()
        };
        let parse = |(id, json): (i64, String)| match serde_json::from_str(&json) {
            Ok(event) => Ok((EventId(id), event)),
            Err(cause) => Err(self.damaged(format!("event {id}: {cause}"))),
        };
        read().map_err(|cause| self.error(cause))?.into_iter().rev().map(parse).collect()
    }
}

fn write(
    connection: &mut Connection,
    documents: &BTreeMap<Document, Value>,
    events: &[Event],
) -> rusqlite::Result<()> {
    fn json(value: &impl Serialize) -> rusqlite::Result<String> {
        serde_json::to_string(value).map_err(|cause| rusqlite::Error::ToSqlConversionFailure(cause.into()))
    }
    let transaction = connection.transaction()?;
    for (document, value) in documents {
        transaction.execute(
            "INSERT OR REPLACE INTO documents VALUES (?, ?)",
            params![document.name(), json(value)?],
        )?;
    }
    for event in events {
        transaction.execute(
            "INSERT INTO history (serious, json) VALUES (?, ?)",
            params![event.is_serious(), json(event)?],
        )?;
    }
    for serious in
        [false, true].into_iter().filter(|kind| events.iter().any(|event| event.is_serious() == *kind))
    {
        transaction.execute(
            "DELETE FROM history WHERE serious = ?1
                AND id <= (SELECT id FROM history WHERE serious = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)",
            params![serious, EVENTS_KEPT_OF_EACH_KIND],
        )?;
    }
    transaction.commit()
}

#[cfg(test)]
mod tests {
    use chipmedic_core::Happening;

    use super::*;

    fn event(what: Happening) -> Event {
        Event { time: jiff::Timestamp::UNIX_EPOCH, what }
    }

    #[test]
    fn noise_is_bounded_and_never_pushes_out_a_serious_event() {
        let dir = tempfile::tempdir().unwrap();
        let mut store = Store::open(dir.path()).unwrap();
        let noise = (0..6000).map(|lost| event(Happening::Gap { source: SourceName::new("log"), lost }));
        let events: Vec<Event> = [event(Happening::Rebooted)].into_iter().chain(noise).collect();
        store.commit(&BTreeMap::new(), &events).unwrap();

        let kept = store.events(EventId(0), store.history_end().unwrap(), usize::MAX).unwrap();
        assert_eq!(kept.len(), 5001);
        assert_eq!(kept[0], (EventId(1), events[0].clone()));
        assert_eq!(kept[5000], (EventId(6001), events[6000].clone()));
    }

    #[test]
    fn a_file_that_we_cannot_read_is_refused_and_left_as_it_is() {
        let refusal = |spoil: &dyn Fn(&Path)| {
            let dir = tempfile::tempdir().unwrap();
            drop(Store::open(dir.path()).unwrap());
            spoil(&path_in(dir.path()));
            let before = fs::read(path_in(dir.path())).unwrap();
            let opened =
                Store::open(dir.path()).and_then(|store| store.load::<chipmedic_core::State>(Document::Node));
            assert_eq!(fs::read(path_in(dir.path())).unwrap(), before);
            opened.unwrap_err().to_string()
        };
        let sql = |text: &'static str| {
            move |path: &Path| Connection::open(path).unwrap().execute_batch(text).unwrap()
        };
        assert!(refusal(&sql("PRAGMA user_version = 99")).contains("format version 99"));
        assert!(refusal(&sql("PRAGMA application_id = 7")).contains("is not chipmedic's"));
        assert!(refusal(&sql("INSERT INTO documents VALUES ('node', '{')")).contains("is damaged"));
        assert!(refusal(&|path| fs::write(path, [7; 8192]).unwrap()).contains("is damaged"));
    }

    #[test]
    fn one_agent_to_a_folder() {
        let dir = tempfile::tempdir().unwrap();
        let _first = Store::open(dir.path()).unwrap();
        assert!(matches!(Store::open(dir.path()), Err(StoreError::InUse(_))));
    }
}
