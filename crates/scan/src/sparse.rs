//! Reads a file without its holes. Those of `/var/log/lastlog` can add up to terabytes.

use std::{
    fs::{File, Metadata},
    io::{self, Read, Seek},
    os::unix::fs::MetadataExt,
};

use rustix::{
    fs::{SeekFrom, seek},
    io::Errno,
};

/// Reading less than this costs no time, and the files of sysfs only seem to have a hole.
const HOLES_MIN: u64 = 1 << 20;
const BLOCK_SIZE: u64 = 512;

pub fn has_holes(file: &Metadata) -> bool {
    file.is_file() && file.len().saturating_sub(file.blocks() * BLOCK_SIZE) >= HOLES_MIN
}

/// Gives one NUL for each hole, so that a hole still ends a line.
pub struct WithoutHoles(io::Take<File>);

impl WithoutHoles {
    pub fn new(file: File) -> Self {
        Self(file.take(0))
    }
}

impl Read for WithoutHoles {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.0.limit() == 0 && !buffer.is_empty() {
            let mut file = self.0.get_ref();
            let here = file.stream_position()?;
            let (start, end) = match seek(file, SeekFrom::Data(here)) {
                Ok(start) => (start, seek(file, SeekFrom::Hole(start))?),
                Err(Errno::NXIO) => return Ok(0),
                // The file system cannot tell, so all of the rest is read.
                Err(_) => (here, u64::MAX),
            };
            seek(file, SeekFrom::Start(start))?;
            self.0.set_limit(end.saturating_sub(start));
            if start > here {
                buffer[0] = 0;
                return Ok(1);
            }
        }
        self.0.read(buffer)
    }
}
