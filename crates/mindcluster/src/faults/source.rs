//! One setting's file and ConfigMap key, and the last good content of each.

use std::{
    fs, io, mem,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use super::CONFIG_MAP;
use crate::{
    NAMESPACE,
    go_json::{self, Json, Problem, WARNINGS_MAX},
};

pub(super) trait Format: Sized {
    /// The name of the file, and of the ConfigMap key that replaces it.
    const NAME: &str;

    fn parse(json: Json<'_>, warnings: &mut Vec<Problem>) -> Result<Self, Problem>;
}

/// Device, inode, size and change time of what the path leads to: a mounted ConfigMap swaps a symlink.
type Stamp = Result<(u64, u64, u64, i64, i64), io::ErrorKind>;

fn stamp(path: &Path) -> Stamp {
    let file = fs::metadata(path).map_err(|error| error.kind())?;
    Ok((file.dev(), file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
}

pub(super) struct Source<F> {
    path: PathBuf,
    stamp_seen: Stamp,
    stamp_read: Stamp,
    file: Slot<F>,
    key: Slot<F>,
}

impl<F: Format> Source<F> {
    pub(super) fn open(config_dir: &Path, last_key: Option<&String>, messages: &mut Vec<String>) -> Self {
        let path = config_dir.join(F::NAME);
        let stamp = stamp(&path);
        let file = Slot::new(path.display().to_string());
        let key = Slot::new(format!("ConfigMap {NAMESPACE}/{CONFIG_MAP}, key {}", F::NAME));
        let mut source = Source { path, stamp_seen: stamp, stamp_read: stamp, file, key };
        source.file.offer(go_json::read_file(&source.path), messages);
        source.key.offer(Ok(last_key.cloned()), messages);
        source
    }

    /// Reads the file if it has changed, and says whether it did.
    pub(super) fn poll_file(&mut self, messages: &mut Vec<String>) -> bool {
        let stamp = stamp(&self.path);
        // It must look the same twice: an editor that moves it away for a moment has not deleted it.
        let due = mem::replace(&mut self.stamp_seen, stamp) == stamp && self.stamp_read != stamp;
        if due {
            self.stamp_read = stamp;
            self.file.offer(go_json::read_file(&self.path), messages);
        }
        due
    }

    pub(super) fn set_key(&mut self, value: Option<&Vec<u8>>, messages: &mut Vec<String>) {
        self.key.offer(value.map(|bytes| go_json::decode(bytes)).transpose(), messages);
    }

    pub(super) fn in_force(&self) -> Option<&F> {
        self.key.good.as_ref().or(self.file.good.as_ref()).map(|(_, content)| content)
    }

    /// The name and last good text of the key.
    pub(super) fn good_key(&self) -> Option<(String, String)> {
        self.key.good.as_ref().map(|(text, _)| (F::NAME.to_owned(), text.clone()))
    }
}

struct Slot<F> {
    origin: String,
    /// What was last offered, good or bad, so that nothing is logged twice.
    offered: Result<Option<String>, Problem>,
    good: Option<(String, F)>,
}

impl<F: Format> Slot<F> {
    fn new(origin: String) -> Self {
        Slot { origin, offered: Ok(None), good: None }
    }

    fn offer(&mut self, text: Result<Option<String>, Problem>, messages: &mut Vec<String>) {
        if self.offered == text {
            return;
        }
        self.offered = text.clone();
        let mut warnings = Vec::new();
        let mut parse =
            |text: String| F::parse(Json::parse(&text)?, &mut warnings).map(|content| (text, content));
        let origin = &self.origin;
        match text.and_then(|text| text.map(&mut parse).transpose()) {
            Ok(good) => {
                self.good = good;
                messages
                    .extend(warnings.iter().take(WARNINGS_MAX).map(|warning| format!("{origin}: {warning}")));
                if warnings.len() > WARNINGS_MAX {
                    messages.push(format!("{origin}: and {} more warnings", warnings.len() - WARNINGS_MAX));
                }
            }
            Err(problem) if self.good.is_some() => {
                messages.push(format!("{origin}: {problem}; the last good version stays in use"));
            }
            Err(problem) => messages.push(format!("{origin}: {problem}; it is not used")),
        }
    }
}
