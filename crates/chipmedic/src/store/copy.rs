//! Stores in memory, for the commands that must leave the agent's as it is.

use std::{fs, io, path::Path};

use rusqlite::Connection;

use super::{Store, StoreError, path_in};

impl Store {
    pub fn blank(dir: &Path) -> Result<Self, StoreError> {
        Self::unlocked(Connection::open_in_memory(), dir)
    }

    /// The documents in `dir`, without the history. Even a reader makes files and takes locks beside a
    /// database with a write-ahead log, so SQLite gets to see only a copy.
    pub fn copy_of(dir: &Path) -> Result<Self, StoreError> {
        let store = Self::blank(dir)?;
        let folder_error = |cause| StoreError::Folder { path: dir.to_owned(), cause };
        if !path_in(dir).try_exists().map_err(folder_error)? {
            return Ok(store);
        }
        let scratch = tempfile::tempdir().map_err(folder_error)?;
        let copy = path_in(scratch.path());
        for extension in ["db", "db-wal"] {
            match fs::copy(store.path.with_extension(extension), copy.with_extension(extension)) {
                Err(cause) if cause.kind() != io::ErrorKind::NotFound => return Err(folder_error(cause)),
                _ => {}
            }
        }
        // It refuses what the agent would refuse.
        Self::unlocked(Connection::open(&copy), dir)?;
        let take = "INSERT INTO documents SELECT name, json FROM copy.documents; DETACH copy";
        (store.connection.execute("ATTACH ? AS copy", [copy.to_string_lossy()]))
            .and_then(|_| store.connection.execute_batch(take))
            .map_err(|cause| store.error(cause))?;
        Ok(store)
    }

    fn unlocked(connection: rusqlite::Result<Connection>, dir: &Path) -> Result<Self, StoreError> {
        let path = path_in(dir);
        let connection = connection.map_err(|cause| StoreError::Sqlite { path: path.clone(), cause })?;
        let store = Self { connection, path, _lock: None };
        store.prepare().map(|()| store)
    }
}
