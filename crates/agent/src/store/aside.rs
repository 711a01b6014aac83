//! Where damaged files are kept. While that folder is there, the state is in doubt.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use super::layout::DATABASE_FILES;

pub const DAMAGED: &str = "damaged";
/// The most damaged files that are kept. Later ones replace the last, so the first and fullest stays.
const KEPT_MAX: u8 = 3;

/// If a damaged file is kept, says so and, after a semicolon, what to do about it.
pub fn kept_aside(dir: &Path) -> Option<String> {
    let folder = dir.join(DAMAGED);
    folder.exists().then(|| {
        format!(
            "a damaged state file is kept in {}, so faults, isolations and budgets may be missing; \
             isolate what must stay out of service, then delete that folder",
            folder.display()
        )
    })
}

fn place(dir: &Path, number: u8) -> PathBuf {
    dir.join(DAMAGED).join(number.to_string())
}

pub fn newest(dir: &Path) -> Option<PathBuf> {
    (1..=KEPT_MAX).rev().map(|number| place(dir, number)).find(|place| place.exists())
}

/// Moves the database's files aside, and returns their new folder.
pub fn keep(dir: &Path) -> io::Result<PathBuf> {
    let place = |number: u8| place(dir, number);
    let is_free = |place: &PathBuf| DATABASE_FILES.iter().all(|name| !place.join(name).exists());
    let place = (1..KEPT_MAX).map(place).find(is_free).unwrap_or_else(|| place(KEPT_MAX));
    fs::create_dir_all(&place)?;
    // The folder that records the damage must be on disk before the damaged files move.
    File::open(dir)?.sync_all()?;
    for name in DATABASE_FILES {
        match fs::rename(dir.join(name), place.join(name)) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => return Err(cause),
            _ => {}
        }
    }
    Ok(place)
}
