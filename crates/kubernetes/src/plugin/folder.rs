//! Noticing that the kubelet's folder has changed.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use tokio::{
    io::AsyncReadExt,
    net::unix::pipe,
    time::{Interval, MissedTickBehavior},
};

/// The polling interval, for a node that is out of inotify instances or a folder that is not there yet.
const FALLBACK: Duration = Duration::from_secs(5);

pub struct Changes {
    folder: PathBuf,
    /// Inotify is no pipe, but it is read like one, and this is tokio's only safe way to wait on it.
    inotify: Option<pipe::Receiver>,
    fallback: Interval,
}

impl Changes {
    pub fn new(folder: PathBuf) -> Self {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)
            .map_err(io::Error::from)
            .and_then(pipe::Receiver::from_owned_fd_unchecked)
            .inspect_err(|error| {
                tracing::warn!(
                    "cannot use inotify ({error}); a kubelet restart may go unseen for {FALLBACK:?}"
                );
            });
        let mut fallback = tokio::time::interval(FALLBACK);
        fallback.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self { folder, inotify: inotify.ok(), fallback }
    }

    /// Returns when something may have changed.
    pub async fn next(&mut self) {
        let Some(inotify) = &mut self.inotify else {
            self.fallback.tick().await;
            return;
        };
        let mut events = [0; 4096];
        tokio::select! {
            Ok(1..) = inotify.read(&mut events) => {}
            _ = self.fallback.tick() => {}
        }
        // Each time, because the folder may be new. If it is missing, binding a socket says so.
        let _ = inotify::add_watch(
            inotify,
            &self.folder,
            WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE,
        );
    }
}

/// Tells a file from a later one of the same name, which may well get the same inode.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FileId {
    inode: u64,
    modified: (i64, i64),
}

impl FileId {
    pub fn of(path: &Path) -> Option<Self> {
        let file = fs::metadata(path).ok()?;
        Some(Self { inode: file.ino(), modified: (file.mtime(), file.mtime_nsec()) })
    }
}
