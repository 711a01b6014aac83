//! A log file that is set aside when it is full, as MindCluster's are.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use rustix::fs::OFlags;

const BYTES_MAX: u64 = 20 << 20;
/// The time in a backup's name, in UTC: `devicePlugin-2026-05-28T20-26-30.000.log`.
const STAMP: &str = "%Y-%m-%dT%H-%M-%S%.3f";

#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub backups: usize,
    pub age: Duration,
}

pub struct LogFile {
    path: PathBuf,
    retention: Retention,
    file: File,
    bytes_max: u64,
}

impl LogFile {
    pub fn open(path: &Path, retention: Retention) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        let log = Self { file: open(&path)?, path, retention, bytes_max: BYTES_MAX };
        log.prune(Timestamp::now());
        Ok(log)
    }

    fn append(&mut self, line: &[u8], now: Timestamp) -> io::Result<()> {
        let held = self.file.metadata()?;
        // Someone else may have moved or removed it.
        let is_in_place = fs::symlink_metadata(&self.path).is_ok_and(|named| named.ino() == held.ino());
        let is_full = held.len() > 0 && held.len() + line.len() as u64 > self.bytes_max;
        if is_in_place && is_full {
            let (prefix, suffix) = self.affixes();
            let backup = self.path.with_file_name(format!("{prefix}{}{suffix}", now.strftime(STAMP)));
            fs::rename(&self.path, backup)?;
            self.file.set_permissions(Permissions::from_mode(0o400))?;
            self.prune(now);
        }
        if is_full || !is_in_place {
            self.file = open(&self.path)?;
        }
        self.file.write_all(line)
    }

    fn affixes(&self) -> (String, String) {
        let stem = self.path.file_stem().unwrap_or_default().to_string_lossy();
        let extension = self.path.extension().map(|it| format!(".{}", it.to_string_lossy()));
        (format!("{stem}-"), extension.unwrap_or_default())
    }

    /// Removes only files that are named as its backups are.
    fn prune(&self, now: Timestamp) {
        let (prefix, suffix) = self.affixes();
        let time_of = |path: &Path| {
            let stamp = path.file_name()?.to_str()?.strip_prefix(&prefix)?.strip_suffix(&suffix)?;
            TimeZone::UTC.to_timestamp(DateTime::strptime(STAMP, stamp).ok()?).ok()
        };
        let entries = self.path.parent().and_then(|folder| fs::read_dir(folder).ok()).into_iter().flatten();
        let mut backups: Vec<(Timestamp, PathBuf)> =
            entries.flatten().filter_map(|entry| Some((time_of(&entry.path())?, entry.path()))).collect();
        backups.sort();
        for (newer, (time, path)) in backups.into_iter().rev().enumerate() {
            let age = Duration::try_from(now.duration_since(time)).unwrap_or_default();
            if newer >= self.retention.backups || age > self.retention.age {
                let _ = fs::remove_file(path);
            }
        }
    }
}

/// This runs as root in a folder of the host, so it follows no link and opens nothing that could block.
fn open(path: &Path) -> io::Result<File> {
    path.parent().map_or(Ok(()), |folder| DirBuilder::new().recursive(true).mode(0o750).create(folder))?;
    let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits().cast_signed();
    let file = File::options().create(true).append(true).mode(0o640).custom_flags(flags).open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a plain file")) }
}

impl Write for LogFile {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.append(line, Timestamp::now()).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_secs(86_400);
    const RETENTION: Retention = Retention { backups: 2, age: Duration::from_secs(7 * 86_400) };

    fn listing(folder: &Path) -> Vec<String> {
        let line = |entry: fs::DirEntry| {
            format!("{} {}", entry.file_name().display(), fs::read_to_string(entry.path()).unwrap())
        };
        let mut lines: Vec<String> = fs::read_dir(folder).unwrap().flatten().map(line).collect();
        lines.sort();
        lines
    }

    #[test]
    fn full_files_are_set_aside_and_only_so_many_and_so_old_are_kept() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("dp-notes.log"), "mine").unwrap();
        let mut log =
            LogFile { bytes_max: 2, ..LogFile::open(&dir.path().join("dp.log"), RETENTION).unwrap() };
        let day = |count: u32| Timestamp::UNIX_EPOCH + DAY * count;
        for (line, count) in ["a", "b", "cc", "dd", "ee"].into_iter().zip(0..) {
            log.append(line.as_bytes(), day(count)).unwrap();
        }
        let kept = ["dp-1970-01-04T00-00-00.000.log cc", "dp-1970-01-05T00-00-00.000.log dd"];
        assert_eq!(listing(dir.path()), [kept[0], kept[1], "dp-notes.log mine", "dp.log ee"]);

        log.append(b"ff", day(12)).unwrap();
        fs::remove_file(dir.path().join("dp.log")).unwrap();
        log.append(b"g", day(12)).unwrap();
        assert_eq!(
            listing(dir.path()),
            ["dp-1970-01-13T00-00-00.000.log ee", "dp-notes.log mine", "dp.log g"]
        );
    }

    #[test]
    fn a_link_is_not_followed() {
        let dir = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink(dir.path().join("target"), dir.path().join("dp.log")).unwrap();
        assert!(LogFile::open(&dir.path().join("dp.log"), RETENTION).is_err());
        assert!(!dir.path().join("target").exists());
    }
}
