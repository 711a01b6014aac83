//! Where damaged files are kept. While that folder is there, the state is in doubt.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use super::layout::DATABASE_FILES;

pub const DAMAGED: &str = "damaged";
/// A failing disk overwrites the last, so the first, which knew the most, stays.
const KEPT_MAX: u8 = 3;

/// The trouble and, after a semicolon, what to do about it.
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

/// Gives the files' new place.
pub fn keep(dir: &Path) -> io::Result<PathBuf> {
    let place = |number: u8| place(dir, number);
    let is_free = |place: &PathBuf| DATABASE_FILES.iter().all(|name| !place.join(name).exists());
    let place = (1..KEPT_MAX).map(place).find(is_free).unwrap_or_else(|| place(KEPT_MAX));
    fs::create_dir_all(&place)?;
    // The doubt must be on disk before the damage is gone.
    File::open(dir)?.sync_all()?;
    for name in DATABASE_FILES {
        match fs::rename(dir.join(name), place.join(name)) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => return Err(cause),
            _ => {}
        }
    }
    Ok(place)
}
