//! Makes a stream of UTF-8, valid or not, out of whatever a log was saved as.

use std::{
    io::{self, BufRead, BufReader, Cursor, ErrorKind, Read},
    mem,
};

use flate2::read::MultiGzDecoder;
use memchr::memchr;

const GZIP: &[u8] = b"\x1f\x8b";

/// How files that hold no text begin, and the command that makes text of them.
const PACKED: [(&[u8], &str, &str); 5] = [
    (GZIP, "compressed with gzip twice", "zcat"),
    (b"\xfd7zXZ\0", "compressed with xz", "xzcat"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd", "zstdcat"),
    (b"BZh91AY", "compressed with bzip2", "bzcat"),
    (b"LPKSHHRH", "a binary journal", "journalctl --file"),
];

pub fn text(mut raw: Box<dyn Read>) -> io::Result<Box<dyn Read>> {
    let mut head = head_of(&mut raw)?;
    if head.starts_with(GZIP) {
        raw = Box::new(Gzip(MultiGzDecoder::new(Cursor::new(head).chain(raw))));
        head = head_of(&mut raw)?;
    }
    if let Some((_, what, tool)) = PACKED.iter().find(|(magic, ..)| head.starts_with(magic)) {
        return Err(io::Error::other(format!("it is {what}; try: {tool} FILE | chipmedic scan")));
    }
    let (mark, unit): (usize, Option<Unit>) = match head[..] {
        [0xef, 0xbb, 0xbf, ..] => (3, None),
        [0xff, 0xfe, ..] => (2, Some(u16::from_le_bytes)),
        [0xfe, 0xff, ..] => (2, Some(u16::from_be_bytes)),
        [1..=255, 0, 1..=255, 0, ..] => (0, Some(u16::from_le_bytes)),
        [0, 1..=255, 0, 1..=255, ..] => (0, Some(u16::from_be_bytes)),
        _ => (0, None),
    };
    let raw = Cursor::new(head.split_off(mark)).chain(raw);
    Ok(match unit {
        Some(unit) => Box::new(Utf16 {
            raw: BufReader::new(raw),
            unit,
            undecoded: Vec::new(),
            decoded: Cursor::default(),
        }),
        None => Box::new(ShortNuls { raw, after_nul: false }),
    })
}

fn head_of(raw: &mut dyn Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    raw.take(8).read_to_end(&mut head)?;
    Ok(head)
}

/// Says what is wrong with the file, where the decoder speaks of its streams.
struct Gzip<R>(MultiGzDecoder<R>);

impl<R: Read> Read for Gzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => io::Error::other("its gzip data is cut off"),
            ErrorKind::InvalidInput | ErrorKind::InvalidData => {
                io::Error::other(format!("its gzip data is damaged ({error})"))
            }
            _ => error,
        })
    }
}

type Unit = fn([u8; 2]) -> u16;

struct Utf16<R> {
    raw: BufReader<R>,
    unit: Unit,
    /// Half of a unit or of a surrogate pair, which a read may end on.
    undecoded: Vec<u8>,
    decoded: Cursor<String>,
}

impl<R: Read> Read for Utf16<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.decoded.fill_buf()?.is_empty() {
            let fresh = self.raw.fill_buf()?;
            let count = fresh.len();
            if count == 0 {
                return Ok(0);
            }
            self.undecoded.extend_from_slice(fresh);
            self.raw.consume(count);
            let (pairs, _) = self.undecoded.as_chunks();
            let mut units: Vec<u16> = pairs.iter().copied().map(self.unit).collect();
            units.pop_if(|last| (0xd800..0xdc00).contains(last));
            self.undecoded.drain(..units.len() * 2);
            self.decoded = Cursor::new(String::from_utf16_lossy(&units));
        }
        self.decoded.read(buffer)
    }
}

/// Shortens each run of NULs to one. A crash leaves whole blocks of them in a log, and the line that
/// follows would otherwise be cut off as too long.
struct ShortNuls<R> {
    raw: R,
    after_nul: bool,
}

impl<R: Read> Read for ShortNuls<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.raw.read(buffer)?;
            if memchr(0, &buffer[..count]).is_none() {
                self.after_nul = false;
                return Ok(count);
            }
            let mut kept = 0;
            for at in 0..count {
                let is_nul = buffer[at] == 0;
                if !(mem::replace(&mut self.after_nul, is_nul) && is_nul) {
                    buffer[kept] = buffer[at];
                    kept += 1;
                }
            }
            if kept > 0 {
                return Ok(kept);
            }
        }
    }
}
