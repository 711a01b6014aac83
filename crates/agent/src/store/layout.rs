//! The files in the state folder, and the version of their format.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

/// Raise it, and add a migration, whenever an older release could misread what is written.
pub const FORMAT_VERSION: i32 = 2;
/// "chip", to tell our file from another program's.
pub const APPLICATION_ID: i32 = 0x6368_6970;
pub const DATABASE: &str = "state.db";
pub const LOG: &str = "state.db-wal";
pub const SHARED_MEMORY: &str = "state.db-shm";
/// Holds the id of the last event. SQLite drops a damaged log in silence, and only this file shows the loss.
pub const WITNESS: &str = "state.db-end";
pub const COPY: &str = "state-copy.json";
pub const COPY_DRAFT: &str = "state-copy.draft";
pub const DATABASE_FILES: [&str; 4] = [DATABASE, LOG, SHARED_MEMORY, WITNESS];
pub const FILES: [&str; 6] = [DATABASE, LOG, SHARED_MEMORY, WITNESS, COPY, COPY_DRAFT];

pub fn path_in(dir: &Path) -> PathBuf {
    dir.join(DATABASE)
}

/// Whether the path no longer leads to this file. A path that cannot be examined tells nothing.
pub fn has_left(file: &fs::Metadata, path: &Path) -> bool {
    match fs::metadata(path) {
        Ok(there) => (there.dev(), there.ino()) != (file.dev(), file.ino()),
        Err(cause) => cause.kind() == io::ErrorKind::NotFound,
    }
}
