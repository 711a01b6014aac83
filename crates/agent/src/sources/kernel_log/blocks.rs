//! Cuts a stream into blocks of whole lines, in constant memory.

use std::io::{self, Read};

use memchr::{memchr, memrchr};

/// How much of a line is sure to be kept. The kernel's longest record is half of this.
const LINE_MAX: usize = 16 * 1024;

/// `/dev/kmsg` refuses a read that has no room for a whole record.
const READ_MIN: usize = 48 * 1024;

pub struct Blocks {
    buffer: Box<[u8]>,
    /// The line that the last read left unfinished.
    start: usize,
    end: usize,
}

impl Blocks {
    pub fn new() -> Self {
        Self { buffer: vec![0; LINE_MAX + READ_MIN].into(), start: 0, end: 0 }
    }

    /// Reads once, and returns the lines that are now whole, newlines included. None is the stream's end.
    pub fn read(&mut self, from: &mut (impl Read + ?Sized)) -> io::Result<Option<&[u8]>> {
        let kept = (self.end - self.start).min(LINE_MAX);
        self.buffer.copy_within(self.start..self.start + kept, 0);
        (self.start, self.end) = (0, kept);
        let count = from.read(&mut self.buffer[kept..])?;
        if count == 0 {
            return Ok(None);
        }
        self.end += count;
        if kept == LINE_MAX {
            self.drop_rest_of_line();
        }
        self.start = memrchr(b'\n', &self.buffer[kept..self.end]).map_or(0, |at| kept + at + 1);
        Ok(Some(&self.buffer[..self.start]))
    }

    fn drop_rest_of_line(&mut self) {
        let fresh = &self.buffer[LINE_MAX..self.end];
        let dropped = memchr(b'\n', fresh).unwrap_or(fresh.len());
        self.buffer.copy_within(LINE_MAX + dropped..self.end, LINE_MAX);
        self.end -= dropped;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_line_keeps_its_head_and_its_tail_becomes_no_line() {
        let text = format!("a\nhead{}tail\nb\nlast", "x".repeat(300_000));
        let (mut blocks, mut stream, mut seen) = (Blocks::new(), text.as_bytes(), Vec::new());
        while let Some(block) = blocks.read(&mut stream).unwrap() {
            seen.extend_from_slice(block);
        }
        assert_eq!(seen, format!("a\nhead{}\nb\n", "x".repeat(LINE_MAX - 4)).as_bytes());
    }
}
