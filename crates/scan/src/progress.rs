//! One line on standard error that shows how far a big log has been read.

use std::{
    io::{self, Read, Write},
    time::{Duration, Instant},
};

use chipmedic_core::printable;

/// A smaller log is read before anyone could see the line.
const SHOWN_FROM: u64 = 4 << 20;
const REDRAW_AFTER: Duration = Duration::from_millis(100);
const NAME_MAX: usize = 40;
const ERASE: &str = "\r\x1b[K";

/// Dropping it erases the line.
pub struct Progress<R> {
    raw: R,
    name: String,
    /// None for a pipe.
    size: Option<u64>,
    read: u64,
    drawn: Option<Instant>,
}

impl<R> Progress<R> {
    pub fn new(raw: R, name: &str, size: Option<u64>) -> Self {
        let name: Vec<char> = printable(name).chars().collect();
        let name = name[name.len().saturating_sub(NAME_MAX)..].iter().collect();
        Self { raw, name, size, read: 0, drawn: None }
    }
}

impl<R: Read> Read for Progress<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.raw.read(buffer)?;
        self.read += count as u64;
        if self.read >= SHOWN_FROM && self.drawn.is_none_or(|at| at.elapsed() >= REDRAW_AFTER) {
            self.drawn = Some(Instant::now());
            // A log may grow while it is read.
            let extent = match self.size.map(|size| size.max(self.read)) {
                Some(size) => format!("{}% of {} MiB", self.read.saturating_mul(100) / size, size >> 20),
                None => format!("{} MiB", self.read >> 20),
            };
            let _ = io::stderr().write_all(format!("{ERASE}Scanning {}: {extent}", self.name).as_bytes());
        }
        Ok(count)
    }
}

impl<R> Drop for Progress<R> {
    fn drop(&mut self) {
        if self.drawn.is_some() {
            let _ = io::stderr().write_all(ERASE.as_bytes());
        }
    }
}
