//! Reads what the log holds now, beside the follower.

use std::{
    io::{self, ErrorKind},
    path::Path,
    time::{Duration, Instant},
};

use super::{blocks::Blocks, record::Record, source};

/// Gives the records from the oldest on. A flood never ends, so it stops after a time.
pub fn backlog(path: &Path, within: Duration, mut each: impl FnMut(&Record)) -> io::Result<()> {
    if source::is_fifo(path) {
        return Err(io::Error::other("it is a pipe, which keeps no records"));
    }
    let (mut log, mut blocks, start) = (source::open(path)?, Blocks::new(), Instant::now());
    while start.elapsed() < within {
        match blocks.read(&mut *log) {
            Ok(Some(block)) => {
                block.split(|byte| *byte == b'\n').filter_map(Record::parse).for_each(|it| each(&it))
            }
            Ok(None) => break,
            Err(error) => match error.kind() {
                ErrorKind::BrokenPipe | ErrorKind::Interrupted => {}
                ErrorKind::WouldBlock => break,
                _ => return Err(error),
            },
        }
    }
    Ok(())
}
