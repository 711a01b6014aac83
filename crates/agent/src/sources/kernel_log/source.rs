//! The kinds of file that a kernel log can be, and how to wait for each.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Read},
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::{FileExt, FileTypeExt, MetadataExt},
    },
    path::{Path, PathBuf},
    time::Duration,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{inotify, makedev},
    io::Errno,
};

use super::record::Record;
use crate::files::open_nonblocking;

/// How much of a file is compared to see that it is still what was read.
const TAIL_MAX: usize = 256;

/// An open kernel log. `read` never blocks: it fails with `WouldBlock` if nothing is new and with `BrokenPipe`
/// when records were lost, and returns 0 when the log has to be opened again.
pub trait Source: Read {
    /// Returns when there may be more to read.
    fn wait(&mut self, timeout: Option<Duration>) -> io::Result<()>;
}

pub fn open(path: &Path) -> io::Result<Box<dyn Source>> {
    let file = open_nonblocking(path)?;
    let metadata = file.metadata()?;
    let kind = metadata.file_type();
    // Some containers put `/dev/null` or the console in its place.
    if kind.is_block_device() || (kind.is_char_device() && metadata.rdev() != makedev(1, 11)) {
        return Err(io::Error::other("it is a device, but not the kernel's log"));
    }
    Ok(if kind.is_file() {
        Box::new(Appended::new(file, path)?)
    } else {
        Box::new(Stream { file, fifo: kind.is_fifo().then(|| path.to_owned()) })
    })
}

/// Whether the kernel has overwritten the first records of this boot.
pub fn has_wrapped(path: &Path) -> bool {
    let mut first = [0; 8192];
    let count =
        if is_fifo(path) { 0 } else { open(path).and_then(|mut log| log.read(&mut first)).unwrap_or(0) };
    Record::parse(&first[..count]).is_some_and(|record| record.sequence > 0)
}

/// Only the follower may read a FIFO, or it would miss those records.
pub fn is_fifo(path: &Path) -> bool {
    path.metadata().is_ok_and(|it| it.file_type().is_fifo())
}

fn wait_readable(fd: &impl AsFd, timeout: Option<Duration>) -> io::Result<()> {
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    match poll(&mut [PollFd::new(fd, PollFlags::IN)], timeout.as_ref()) {
        Ok(_) | Err(Errno::INTR) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// The kernel's own buffer, or a FIFO.
struct Stream {
    file: File,
    /// The path, if it is a FIFO.
    fifo: Option<PathBuf>,
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match (self.file.read(buffer)?, &self.fifo) {
            // The real `/dev/kmsg` has no end.
            (0, None) => Err(io::Error::other("it is an empty device, not the kernel's log")),
            (0, Some(path)) => {
                // Once its writer has left, a descriptor polls as ready for ever; a fresh one waits for
                // the next. The old one closes last, so that nothing written meanwhile is lost.
                self.file = open_nonblocking(path)?;
                Err(ErrorKind::WouldBlock.into())
            }
            (count, _) => Ok(count),
        }
    }
}

impl Source for Stream {
    fn wait(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        wait_readable(&self.file, timeout)
    }
}

/// A regular file that grows, until someone truncates or replaces it.
struct Appended {
    file: File,
    path: PathBuf,
    changes: OwnedFd,
    offset: u64,
    /// The bytes before `offset`. The length alone would miss a file that was emptied and grew again.
    tail: Vec<u8>,
}

impl Appended {
    fn new(file: File, path: &Path) -> io::Result<Self> {
        use inotify::{CreateFlags, WatchFlags};
        let changes = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC)?;
        // A file that is deleted or renamed over while we hold it open only changes its link count.
        let events = WatchFlags::MODIFY | WatchFlags::ATTRIB | WatchFlags::MOVE_SELF;
        inotify::add_watch(&changes, path, events)?;
        Ok(Self { file, path: path.to_owned(), changes, offset: 0, tail: Vec::new() })
    }

    fn was_rewritten(&self) -> io::Result<bool> {
        let now = &mut [0; TAIL_MAX][..self.tail.len()];
        match self.file.read_exact_at(now, self.offset - self.tail.len() as u64) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(true),
            result => result.map(|()| *now != *self.tail),
        }
    }

    fn was_replaced(&self) -> io::Result<bool> {
        let (held, named) = (self.file.metadata()?, fs::metadata(&self.path)?);
        Ok((held.dev(), held.ino()) != (named.dev(), named.ino()))
    }
}

impl Read for Appended {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(buffer, self.offset)?;
        if self.was_rewritten()? {
            return Ok(0);
        }
        if count == 0 {
            return if self.was_replaced()? { Ok(0) } else { Err(ErrorKind::WouldBlock.into()) };
        }
        self.offset += count as u64;
        self.tail.extend_from_slice(&buffer[count.saturating_sub(TAIL_MAX)..count]);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL_MAX));
        Ok(count)
    }
}

impl Source for Appended {
    fn wait(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        wait_readable(&self.changes, timeout)?;
        // Which change it was does not matter: the next read looks at the file.
        match rustix::io::read(&self.changes, &mut [0; 4096]) {
            Ok(_) | Err(Errno::AGAIN | Errno::INTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}
