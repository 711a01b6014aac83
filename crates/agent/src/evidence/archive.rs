//! The files of the evidence, and their bounds. What is stored here may only be added to.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use chipmedic_core::{Incident, IncidentId};
use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::{sync::Mutex, task::spawn_blocking, time::timeout};
use tracing::warn;

use super::boards::Boards;
use crate::view::{Capture, Moment};

/// In the state folder.
pub const FOLDER: &str = "evidence";
const BOARDS: &str = "boards.json";
const DRAFT: &str = "draft";
const INCIDENT: &str = "incident-";
const COMMAND: &str = "command-";

const DISK_WITHIN: Duration = Duration::from_secs(5);
const JSON_MIB_MAX: u64 = 4;
const INCIDENTS_MAX: usize = 256;
const LINES_MAX: usize = 100;
const CAPTURES_MAX: usize = 8;
const RUNS_OF_INCIDENT_MAX: usize = 4;
/// For one run of the command.
pub const OUTPUT_BYTES_MAX: u64 = 64 << 20;
const OUTPUT_FILES_MAX: usize = 1000;
/// For all its runs together.
const RUNS_MAX: usize = 16;
const RUNS_BYTES_MAX: u64 = 4 * OUTPUT_BYTES_MAX;

/// Ids start again after damage to the state, so an incident's beginning is part of its name.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(IncidentId, Timestamp);

impl Key {
    pub fn of(incident: &Incident) -> Self {
        Self(incident.id, incident.began)
    }

    fn file(self) -> String {
        format!("{INCIDENT}{}-{}.json", self.0, self.1.as_nanosecond())
    }
}

/// What is saved of one incident.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Evidence {
    /// How many and how bad the incident's faults were at the last capture, as one number.
    pub gravity: usize,
    pub is_serious: bool,
    pub lines: Vec<String>,
    pub are_lines_cut: bool,
    /// Why there may be more lines.
    pub log_problem: Option<String>,
    pub captures: Vec<Capture>,
    pub runs: Vec<Run>,
}

/// One run of the configured command. It may serve several incidents.
#[derive(Clone, Serialize, Deserialize)]
pub struct Run {
    pub folder: String,
    pub ended: Timestamp,
    pub outcome: String,
    /// It had to give way to a reset or a pause.
    pub has_yielded: bool,
}

impl Evidence {
    /// Adds those that follow the last known line. Of a flood, the first and the last lines stay.
    pub fn add_lines(&mut self, mut lines: Vec<String>) {
        lines.drain(..lines.iter().rposition(|it| self.lines.contains(it)).map_or(0, |known| known + 1));
        self.lines.extend(lines);
        if self.lines.len() > LINES_MAX {
            self.lines.drain(LINES_MAX / 2..self.lines.len() - LINES_MAX / 2);
            self.are_lines_cut = true;
        }
    }

    /// The first captures stay, since a reset has zeroed the counters of the later ones.
    pub fn add_capture(&mut self, capture: Capture) {
        let is_repeat = |it: &Capture| (it.moment, &it.counters) == (capture.moment, &capture.counters);
        // One place is always left for the first capture before a repair.
        let room = if capture.moment == Moment::Fault { CAPTURES_MAX - 2 } else { CAPTURES_MAX };
        let is_full = self.captures.len() >= room;
        match self.captures.last_mut() {
            Some(last) if is_repeat(last) || (is_full && last.moment == capture.moment) => *last = capture,
            _ if is_full => {}
            _ => self.captures.push(capture),
        }
    }

    pub fn add_run(&mut self, run: Run) {
        self.runs.truncate(RUNS_OF_INCIDENT_MAX - 1);
        self.runs.push(run);
    }
}

/// A regular file that the command wrote.
pub struct OutputFile {
    /// It begins with the run's folder.
    pub name: String,
    pub path: PathBuf,
    pub bytes: u64,
}

pub struct Archive(Arc<Mutex<PathBuf>>);

impl Archive {
    pub fn new(state_dir: &Path) -> Self {
        Self(Arc::new(Mutex::new(state_dir.join(FOLDER))))
    }

    /// One piece of work runs at a time, so a disk that hangs holds one thread, and no caller for long.
    async fn work<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let done = async {
            let dir = self.0.clone().lock_owned().await;
            spawn_blocking(move || {
                work(&dir).map_err(|it| io::Error::new(it.kind(), format!("{}: {it}", dir.display())))
            })
            .await?
        };
        timeout(DISK_WITHIN, done).await.unwrap_or_else(|_| Err(io::Error::other("the disk does not answer")))
    }

    pub async fn boards(&self) -> Boards {
        self.work(|dir| Ok(load(&dir.join(BOARDS)))).await.unwrap_or_default()
    }

    pub async fn save_boards(&self, boards: Boards) -> io::Result<()> {
        self.work(move |dir| save(dir, BOARDS, &boards)).await
    }

    pub async fn evidence(&self, key: Key) -> Evidence {
        self.work(move |dir| Ok(load(&dir.join(key.file())))).await.unwrap_or_default()
    }

    pub async fn change(&self, key: Key, change: impl FnOnce(&mut Evidence) + Send + 'static) {
        let saved = self.work(move |dir| {
            let mut evidence = load(&dir.join(key.file()));
            change(&mut evidence);
            save(dir, &key.file(), &evidence)?;
            prune_incidents(dir, &dir.join(key.file()))
        });
        if let Err(cause) = saved.await {
            warn!("cannot save the evidence of incident {}: {cause}", key.0);
        }
    }

    /// Makes the folder for a run of the command, and room for its files. Returns its name and its path.
    pub async fn begin_run(&self, now: Timestamp) -> io::Result<(String, PathBuf)> {
        let name = format!("{COMMAND}{}", now.strftime("%Y%m%dT%H%M%S%.6fZ"));
        self.work(move |dir| {
            make_folder(dir)?;
            let mut total = OUTPUT_BYTES_MAX;
            for (newer, run) in entries(dir, COMMAND)?.iter().rev().enumerate() {
                // An agent that was killed has not trimmed its last run.
                total += trim(run)?;
                if newer + 1 >= RUNS_MAX || total > RUNS_BYTES_MAX {
                    fs::remove_dir_all(run)?;
                }
            }
            let path = std::path::absolute(dir.join(&name))?;
            make_folder(&path).map(|()| (name, path))
        })
        .await
    }

    /// Adds what the command printed, and deletes what exceeds the bounds.
    pub async fn end_run(&self, folder: String, printed: Vec<(&'static str, String)>) -> io::Result<()> {
        self.work(move |dir| {
            for (name, text) in printed.iter().filter(|(_, text)| !text.is_empty()) {
                // A file of that name is the command's own, and stays.
                let _ = File::create_new(dir.join(&folder).join(name))
                    .map(|mut it| it.write_all(text.as_bytes()));
            }
            trim(&dir.join(folder)).map(drop)
        })
        .await
    }

    /// Empty once the run has been deleted.
    pub async fn files(&self, folder: String) -> Vec<OutputFile> {
        // The name comes from a file, and must not lead out of the archive.
        let is_ours = folder.starts_with(COMMAND) && !folder.contains('/');
        let files = self.work(move |dir| Ok(if is_ours { files_in(&dir.join(folder)) } else { Vec::new() }));
        files.await.unwrap_or_default()
    }

    pub async fn is_overfull(&self, folder: String) -> bool {
        let files = self.files(folder).await;
        files.len() > OUTPUT_FILES_MAX || files.iter().map(|it| it.bytes).sum::<u64>() > OUTPUT_BYTES_MAX
    }
}

fn load<T: DeserializeOwned + Default>(path: &Path) -> T {
    let value = match crate::files::bytes(path, JSON_MIB_MAX) {
        Err(cause) if cause.is_absence() => return T::default(),
        Err(cause) => Err(cause.to_string()),
        Ok(bytes) => serde_json::from_slice(&bytes).map_err(|cause| cause.to_string()),
    };
    value
        .inspect_err(|cause| warn!("cannot read {}, so it counts as empty: {cause}", path.display()))
        .unwrap_or_default()
}

/// It is synced, since the node may not survive the reset that follows.
fn save(dir: &Path, name: &str, value: &impl Serialize) -> io::Result<()> {
    make_folder(dir)?;
    let mut draft = File::create(dir.join(DRAFT))?;
    draft.write_all(&serde_json::to_vec(value)?)?;
    draft.sync_all()?;
    fs::rename(dir.join(DRAFT), dir.join(name))?;
    File::open(dir)?.sync_all()
}

fn make_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new()
        .mode(0o700)
        .create(path)
        .or_else(|cause| if path.is_dir() { Ok(()) } else { Err(cause) })
}

/// Sorted by name.
fn entries(dir: &Path, prefix: &str) -> io::Result<Vec<PathBuf>> {
    let named =
        fs::read_dir(dir)?.flatten().filter(|it| it.file_name().to_string_lossy().starts_with(prefix));
    let mut paths: Vec<PathBuf> = named.map(|it| it.path()).collect();
    paths.sort();
    Ok(paths)
}

/// Deletes the oldest, but first those that withdrew no device, so that noise never pushes out what matters.
fn prune_incidents(dir: &Path, spared: &Path) -> io::Result<()> {
    let mut files = entries(dir, INCIDENT)?;
    let excess @ 1.. = files.len().saturating_sub(INCIDENTS_MAX) else { return Ok(()) };
    let written =
        |path: &Path| fs::metadata(path).and_then(|it| it.modified()).unwrap_or(SystemTime::UNIX_EPOCH);
    files.sort_by_cached_key(|it| (it == spared, load::<Evidence>(it).is_serious, written(it)));
    files.iter().take(excess).try_for_each(fs::remove_file)
}

/// The regular files at any depth, the smallest first. No link is followed.
fn files_in(run: &Path) -> Vec<OutputFile> {
    let (mut files, mut folders) = (Vec::new(), vec![run.to_owned()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let (path, Ok(metadata)) = (entry.path(), entry.metadata()) else { continue };
            if metadata.is_dir() {
                folders.push(path);
            } else if metadata.is_file() {
                let name = path.strip_prefix(run.parent().unwrap_or(run)).unwrap_or(&path);
                files.push(OutputFile {
                    name: name.to_string_lossy().into_owned(),
                    bytes: metadata.len(),
                    path,
                });
            }
        }
    }
    files.sort_by(|one, other| (one.bytes, &one.name).cmp(&(other.bytes, &other.name)));
    files
}

/// Deletes the largest files until the rest is within the bounds. Returns the size of the rest.
fn trim(run: &Path) -> io::Result<u64> {
    let mut kept = 0;
    for (smaller, file) in files_in(run).iter().enumerate() {
        if smaller < OUTPUT_FILES_MAX && file.bytes <= OUTPUT_BYTES_MAX - kept {
            kept += file.bytes;
        } else {
            fs::remove_file(&file.path)?;
        }
    }
    Ok(kept)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::block_on;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn an_id_that_is_given_again_gets_no_old_evidence_and_noise_goes_first() {
        let dir = tempfile::tempdir().unwrap();
        let (archive, first) = (Archive::new(dir.path()), Key(IncidentId(1), at(1)));
        block_on(async {
            archive.change(first, |it| (it.is_serious, it.gravity) = (true, 7)).await;
            assert_eq!(archive.evidence(Key(IncidentId(1), at(2))).await.gravity, 0);
            for id in 2..300 {
                fs::write(dir.path().join(FOLDER).join(Key(IncidentId(id), at(3)).file()), "{}").unwrap();
            }
            archive.change(Key(IncidentId(300), at(4)), |it| it.gravity = 1).await;
            assert_eq!(archive.evidence(first).await.gravity, 7);
        })
        .unwrap();
        assert_eq!(entries(&dir.path().join(FOLDER), INCIDENT).unwrap().len(), INCIDENTS_MAX);
    }

    #[test]
    fn the_commands_files_stay_within_their_bounds_and_no_link_is_followed() {
        let dir = tempfile::tempdir().unwrap();
        let archive = Archive::new(dir.path());
        let run = async |second, mib: u64| {
            let (name, path) = archive.begin_run(at(second)).await.unwrap();
            for (file, bytes) in [("fits", mib << 20), ("huge", OUTPUT_BYTES_MAX + 1)] {
                File::create(path.join(file)).unwrap().set_len(bytes).unwrap();
            }
            std::os::unix::fs::symlink(dir.path(), path.join("link")).unwrap();
            assert!(archive.is_overfull(name.clone()).await);
            archive.end_run(name.clone(), Vec::new()).await.unwrap();
            let files = archive.files(name.clone()).await;
            assert_eq!(Vec::from_iter(files.into_iter().map(|it| it.name)), [format!("{name}/fits")]);
            entries(&dir.path().join(FOLDER), COMMAND).unwrap().len()
        };
        block_on(async {
            for second in 0..20 {
                assert_eq!(run(second, 0).await, RUNS_MAX.min(usize::try_from(second).unwrap() + 1));
            }
            for second in 20..24 {
                run(second, 60).await;
            }
            assert_eq!(run(24, 60).await, 4);
        })
        .unwrap();
    }

    #[test]
    fn a_flood_keeps_its_first_and_last_lines_and_the_counters_before_the_first_reset() {
        let (mut evidence, lines) =
            (Evidence::default(), |end| (0..end).map(|it: u32| it.to_string()).collect());
        [3, 500, 502].into_iter().for_each(|end| evidence.add_lines(lines(end)));
        assert_eq!(evidence.lines, Vec::from_iter((0..50).chain(452..502).map(|it| it.to_string())));

        let moments = [Moment::Fault; 20].into_iter().chain([Moment::BeforeReset; 20]).chain([Moment::Fault]);
        for (errors, moment) in (0..).zip(moments) {
            let counters = [("errors".to_owned(), errors)].into();
            evidence.add_capture(Capture { moment, time: at(0), counters, problem: None });
        }
        let kept = evidence.captures.iter().map(|it| it.counters["errors"]);
        assert_eq!(Vec::from_iter(kept), [0, 1, 2, 3, 4, 19, 20, 39]);
    }
}
