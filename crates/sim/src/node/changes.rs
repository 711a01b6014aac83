//! Waiting for a node's next state without polling.

use std::{
    io,
    mem::MaybeUninit,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    time::Duration,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::inotify::{self, CreateFlags, WatchFlags},
};

use super::Node;

pub(crate) struct StateWatch(OwnedFd);

impl StateWatch {
    pub fn of(node: &Node) -> io::Result<Self> {
        let changes = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        // Each new state is renamed into place.
        inotify::add_watch(&changes, node.dir(), WatchFlags::MOVED_TO | WatchFlags::DELETE)?;
        Ok(Self(changes))
    }

    /// Blocks until the state changes or the time-out passes. Returns false once `hang_up` is closed.
    pub fn wait(&self, timeout: Option<Duration>, hang_up: Option<BorrowedFd>) -> bool {
        let sources = [self.0.as_fd()].into_iter().chain(hang_up);
        let mut sources: Vec<PollFd> =
            sources.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)).collect();
        // If a signal interrupts the wait, the caller just reads the state early.
        poll(&mut sources, timeout.and_then(|it| Timespec::try_from(it).ok()).as_ref()).ok();
        let mut buffer = [MaybeUninit::uninit(); 1024];
        let mut changes = inotify::Reader::new(&self.0, &mut buffer);
        while changes.next().is_ok() {}
        sources.get(1).is_none_or(|hang_up| hang_up.revents().is_empty())
    }
}
