//! Follows the kernel's log and tells the core what the backends' parsers find in it. It uses no other folder.

mod blocks;
mod follower;
mod parser;
mod position;
pub mod record;
mod source;

use std::{ops::ControlFlow, path::Path, time::Duration};

use chipmedic_core::{Cursor, Input, SourceName};

pub use self::{
    follower::Follower,
    parser::{KernelParser, Line},
    source::Source,
};

pub const NAME: &str = "kernel-log";

pub fn source() -> SourceName {
    SourceName::new(NAME)
}

/// Reads `/dev/kmsg`, or a file or FIFO of the same records, from its start.
///
/// It blocks, outlasts every failure of the log, and returns only when `send` breaks.
pub fn follow(
    path: &Path,
    resume_after: Option<Cursor>,
    uptime: impl Fn() -> Duration,
    parsers: Vec<Box<dyn KernelParser>>,
    send: impl FnMut(Input) -> ControlFlow<()>,
) {
    let _ = Follower::new(resume_after, uptime, parsers, send).run(path, || source::open(path));
}

/// Whether the kernel has overwritten the first records of this boot.
pub fn has_wrapped(path: &Path) -> bool {
    // What is read from a FIFO is gone.
    let is_fifo = path.metadata().is_ok_and(|it| std::os::unix::fs::FileTypeExt::is_fifo(&it.file_type()));
    let mut first = [0; 8192];
    let count =
        if is_fifo { 0 } else { source::open(path).and_then(|mut log| log.read(&mut first)).unwrap_or(0) };
    record::Record::parse(&first[..count]).is_some_and(|record| record.sequence > 0)
}
