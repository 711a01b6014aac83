//! The agent's one connection that writes.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    path::Path,
    time::Duration,
};

use chipmedic_core::{Event, EventId};
use rusqlite::{Connection, config::DbConfig, params};

use super::{
    document,
    incidents::{self, IncidentWrites},
    layout::{APPLICATION_ID, DATABASE, FORMAT_VERSION, LOG, WITNESS, has_left, path_in},
};

/// Serious events and the rest are bounded apart, so that noise never pushes out what matters.
const EVENTS_KEPT_OF_EACH_KIND: i64 = 5000;
/// Every report waits while another program has the file locked, and the write is tried again anyway.
const LOCK_WITHIN: Duration = Duration::from_millis(100);

const TUNING: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -256;
    PRAGMA wal_autocheckpoint = 250; PRAGMA journal_size_limit = 1048576;";
const SCHEMA: &str = "
    CREATE TABLE documents (name TEXT PRIMARY KEY, json TEXT NOT NULL) STRICT;
    CREATE TABLE history (id INTEGER PRIMARY KEY, serious INTEGER NOT NULL, json TEXT NOT NULL) STRICT;
    CREATE INDEX history_by_kind ON history (serious, id);";
/// After a rollback, an agent without checksums writes to the file. The trigger drops those that it outdates,
/// so that the next upgrade does not take the file for damaged.
const CHECKSUMS: &str = "
    CREATE TABLE IF NOT EXISTS checksums (name TEXT PRIMARY KEY, crc INTEGER NOT NULL) STRICT, WITHOUT ROWID;
    CREATE TRIGGER IF NOT EXISTS drop_checksum AFTER INSERT ON documents
        BEGIN DELETE FROM checksums WHERE name = NEW.name; END;";

pub struct Writer {
    pub connection: Connection,
    files: Vec<(&'static str, fs::Metadata)>,
    /// The last event in this file, and what the witness is known to say.
    end: i64,
    witnessed: Option<i64>,
}

impl Writer {
    /// Call it only if the file has been found sound, or does not exist.
    pub fn open(dir: &Path) -> rusqlite::Result<Self> {
        let connection = Connection::open(path_in(dir))?;
        connection.busy_timeout(LOCK_WITHIN)?;
        connection.execute_batch(TUNING)?;
        let number = |query: &str| connection.query_row(query, [], |row| row.get::<_, i64>(0));
        if number("PRAGMA user_version")? == 0 {
            let marks =
                format!("PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT_VERSION};");
            connection.execute_batch(&format!("BEGIN; {SCHEMA} {marks} COMMIT;"))?;
        }
        connection.execute_batch(&format!("BEGIN; {CHECKSUMS} {} COMMIT;", incidents::TABLE))?;
        let end = number("SELECT coalesce(max(id), 0) FROM history")?;
        let file = |name| Some((name, fs::metadata(dir.join(name)).ok()?));
        let files = [DATABASE, LOG].into_iter().filter_map(file).collect();
        Ok(Self { connection, files, end, witnessed: None })
    }

    /// Leaves the files as they are. Closing would otherwise fold the log into a damaged database.
    pub fn abandon(self) {
        let _ = self.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true);
    }

    /// Folds the log into the database. Closing alone would not, while another program has the file open.
    pub fn close(self) -> rusqlite::Result<()> {
        self.connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")
    }

    pub fn has_lost_its_files(&self, dir: &Path) -> bool {
        self.files.iter().any(|(name, file)| has_left(file, &dir.join(name)))
    }

    /// The events get the ids that follow `after`.
    pub fn write<'a>(
        &mut self,
        dir: &Path,
        documents: impl Iterator<Item = (&'a String, &'a String)>,
        after: EventId,
        events: &[Event],
        incidents: &IncidentWrites,
    ) -> rusqlite::Result<()> {
        let transaction = self.connection.transaction()?;
        for (name, json) in documents {
            transaction.execute("INSERT OR REPLACE INTO documents VALUES (?, ?)", [name, json])?;
            let crc = document::checksum(name, json);
            transaction.execute("INSERT OR REPLACE INTO checksums VALUES (?, ?)", params![name, crc])?;
        }
        let mut id = after.0;
        for event in events {
            id = id.saturating_add(1);
            let json = serde_json::to_string(event)
                .map_err(|cause| rusqlite::Error::ToSqlConversionFailure(cause.into()))?;
            // A commit that has failed may yet have reached the disk.
            transaction.execute(
                "INSERT OR REPLACE INTO history VALUES (?, ?, ?)",
                params![id, event.is_serious(), json],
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
        incidents::write(&transaction, incidents)?;
        transaction.commit()?;
        if !events.is_empty() {
            self.end = id;
        }
        self.write_witness(dir);
        Ok(())
    }

    /// Runs after the commit and does not sync, so the witness may be behind the database but never ahead.
    fn write_witness(&mut self, dir: &Path) {
        if self.witnessed != Some(self.end) {
            let file = File::options().write(true).create(true).truncate(false).open(dir.join(WITNESS));
            let written = file.and_then(|file| file.write_all_at(format!("{:20}\n", self.end).as_bytes(), 0));
            self.witnessed = written.ok().map(|()| self.end);
        }
    }
}
