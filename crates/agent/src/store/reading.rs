//! Reads and judges the file, without changing or making any.

use std::{
    fs::{self, File},
    io::Read,
    os::unix::ffi::OsStrExt,
    path::Path,
};

use chipmedic_core::{Event, EventId, printable};
use rusqlite::{Connection, ErrorCode, OpenFlags, config::DbConfig};
use tracing::warn;

use super::{
    StoreError, copy,
    document::{self, DocumentKinds, Documents, NODE},
    layout::{APPLICATION_ID, FORMAT_VERSION, LOG, WITNESS, path_in},
};

const PAGE_BYTES: usize = 4096;

#[derive(Default)]
pub struct Contents {
    pub documents: Documents,
    pub history_end: EventId,
    pub damage: Option<String>,
}

enum Flaw {
    Damage(String),
    /// The file may well be sound.
    Unreadable(rusqlite::Error),
    Newer(i32),
    Foreign,
}

impl From<rusqlite::Error> for Flaw {
    fn from(cause: rusqlite::Error) -> Self {
        use ErrorCode::{CannotOpen, OutOfMemory, PermissionDenied, ReadOnly, SystemIoFailure};
        match cause.sqlite_error_code() {
            Some(CannotOpen | OutOfMemory | PermissionDenied | ReadOnly | SystemIoFailure) => {
                Flaw::Unreadable(cause)
            }
            _ => Flaw::Damage(cause.to_string()),
        }
    }
}

/// Opens the file without a trace. An ordinary reader would make files, take locks and checkpoint the log.
///
/// Closing it drops every lock that this process has on the file, so it must not overlap with a writer.
pub fn open(dir: &Path) -> rusqlite::Result<Connection> {
    let path = path_in(dir);
    let escaped: String = path.as_os_str().as_bytes().iter().map(|byte| format!("%{byte:02x}")).collect();
    // SQLite deletes the log of an empty database.
    let has_log = dir.join(LOG).exists() && fs::metadata(&path).is_ok_and(|it| it.len() > 0);
    let uri = format!("file:{escaped}?{}", if has_log { "vfs=unix-none" } else { "immutable=1" });
    // The error of a failed opening would quote the escaped name.
    let connection =
        Connection::open_with_flags(uri, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI)
            .map_err(|cause| match cause {
                rusqlite::Error::SqliteFailure(code, _) => rusqlite::Error::SqliteFailure(code, None),
                other => other,
            })?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE; PRAGMA cache_size = -256;")?;
    Ok(connection)
}

pub fn contents(dir: &Path, kinds: &DocumentKinds) -> Result<Contents, StoreError> {
    let path = path_in(dir);
    let copy = copy::read(dir, kinds);
    // A witness file that a power cut has left empty still shows that there was a state.
    let witness = fs::read(dir.join(WITNESS))
        .ok()
        .map(|text| EventId(String::from_utf8_lossy(&text).trim().parse().unwrap_or(0)));
    let witness = witness.max(copy.as_ref().map(|it| it.history_end));
    let mut documents = Documents::new();
    let outcome = match path.try_exists() {
        Ok(true) => examine(dir, kinds, witness, &mut documents),
        Ok(false) if witness.is_some() => Err(Flaw::Damage("it is missing".to_owned())),
        Ok(false) => Ok(EventId::default()),
        Err(cause) => return Err(StoreError::Folder { path: dir.to_owned(), cause }),
    };
    match outcome {
        Ok(history_end) => Ok(Contents { documents, history_end, damage: None }),
        Err(Flaw::Damage(cause)) => {
            // The copy wins, since a database that has lost its log is sound but out of date.
            documents.extend(copy.unwrap_or_default().documents);
            let documents = kinds.salvage(&documents);
            Ok(Contents { documents, damage: Some(printable(&cause)), ..Contents::default() })
        }
        Err(Flaw::Unreadable(cause)) => Err(StoreError::Sqlite { path, cause }),
        Err(Flaw::Newer(version)) => Err(StoreError::Newer { path, version }),
        Err(Flaw::Foreign) => Err(StoreError::Foreign(path)),
    }
}

/// Gives the end of the history. The documents that parse are taken even if it fails.
fn examine(
    dir: &Path,
    kinds: &DocumentKinds,
    witness: Option<EventId>,
    documents: &mut Documents,
) -> Result<EventId, Flaw> {
    let damage = |cause: &str| Err(Flaw::Damage(cause.to_owned()));
    let connection = open(dir)?;
    let number = |query: &str| connection.query_row(query, [], |row| row.get::<_, i32>(0));
    let tables = number("SELECT count(*) FROM sqlite_schema")?;
    match (number("PRAGMA application_id")?, number("PRAGMA user_version")?) {
        (APPLICATION_ID, FORMAT_VERSION) => {}
        (APPLICATION_ID, version) if version > FORMAT_VERSION => return Err(Flaw::Newer(version)),
        (APPLICATION_ID, _) => return damage("it has no format version that was released"),
        _ if witness.is_some() => return damage("it has lost its contents"),
        (0, 0) if tables == 0 => return Ok(EventId::default()),
        _ => return Err(Flaw::Foreign),
    }
    take_documents(&connection, kinds, documents)?;
    // SQLite does not notice a spoiled first page while the log has a copy of every page.
    let mut first_page = [0; PAGE_BYTES];
    let is_read = File::open(path_in(dir)).and_then(|mut file| file.read_exact(&mut first_page)).is_ok();
    if !is_read || !first_page.starts_with(b"SQLite format 3\0") {
        return damage("its first page is spoiled");
    }
    let verdict: String = connection.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
    if verdict != "ok" {
        return damage(verdict.lines().last().unwrap_or_default());
    }
    let end =
        EventId(connection.query_row("SELECT coalesce(max(id), 0) FROM history", [], |row| row.get(0))?);
    if Some(end) < witness {
        return damage("its latest writes are missing");
    }
    if end > EventId::default() && !documents.contains_key(&*NODE.name) {
        return damage("it has a history, but no state");
    }
    Ok(end)
}

fn take_documents(
    connection: &Connection,
    kinds: &DocumentKinds,
    documents: &mut Documents,
) -> Result<(), Flaw> {
    let has_checksums = connection.table_exists(None, "checksums")?;
    let mut statement = connection.prepare(match has_checksums {
        true => "SELECT name, json, crc FROM documents LEFT JOIN checksums USING (name)",
        false => "SELECT name, json, NULL FROM documents",
    })?;
    let mut outcome = Ok(());
    for row in statement.query_map([], |row| <(String, String, Option<u32>)>::try_from(row))? {
        outcome = outcome.and(row.map_err(Flaw::from).and_then(|(name, json, crc)| {
            if crc.is_some_and(|crc| crc != document::checksum(&name, &json)) {
                return Err(Flaw::Damage(format!("{name}: its checksum is wrong")));
            }
            // A document that a later release has added stays in the file as it is.
            let Some(document) = kinds.named(&name) else { return Ok(()) };
            (document.parse)(&json).map_err(|cause| Flaw::Damage(format!("{name}: {cause}")))?;
            documents.insert(name, json);
            Ok(())
        }));
    }
    outcome
}

/// Reads a range of the history. An event that cannot be parsed is skipped with a warning.
pub fn events(
    connection: &Connection,
    after: EventId,
    until: EventId,
    limit: usize,
) -> rusqlite::Result<Vec<(EventId, Event)>> {
    let query = "SELECT id, json FROM history WHERE id > ? AND id <= ? ORDER BY id DESC LIMIT ?";
    let mut statement = connection.prepare(query)?;
    let mut rows = statement.query([after.0, until.0, i64::try_from(limit).unwrap_or(i64::MAX)])?;
    let mut events = Vec::new();
    while let Some(row) = rows.next()? {
        let id = row.get(0)?;
        match serde_json::from_slice(row.get_ref(1)?.as_bytes().unwrap_or_default()) {
            Ok(event) => events.push((EventId(id), event)),
            Err(cause) => warn!("event {id} of the history cannot be read: {cause}"),
        }
    }
    events.reverse();
    Ok(events)
}
