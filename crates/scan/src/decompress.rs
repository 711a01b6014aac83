//! Streams that undo gzip, xz and zstd, and that say in plain words what is wrong with a file.

use std::{
    error::Error,
    fmt,
    io::{self, BufRead, BufReader, ErrorKind, Read},
};

use flate2::read::MultiGzDecoder;
use lzma_rust2::XzReader;
use ruzstd::decoding::{
    BlockDecodingStrategy, FrameDecoder,
    errors::{FrameDecoderError, ReadFrameHeaderError},
};

/// What one decoder may take for its window. `xz -9` and `zstd --long` fit.
const WINDOW_MAX: u32 = 128 << 20;

pub fn gzip(raw: impl Read) -> impl Read {
    Explained("gzip", MultiGzDecoder::new(raw))
}

pub fn xz(raw: impl Read) -> impl Read {
    Explained("xz", XzReader::new_mem_limit(BufReader::new(raw), true, WINDOW_MAX >> 10))
}

pub fn zstd(raw: impl Read) -> impl Read {
    let mut frame = FrameDecoder::new();
    frame.set_max_window_size(WINDOW_MAX.into());
    Explained("zstd", Zstd { raw: BufReader::new(raw), frame })
}

/// A stream, and the name of its format.
pub struct Explained<R>(pub &'static str, pub R);

impl<R: Read> Read for Explained<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1.read(buffer).map_err(|error| explain(self.0, error))
    }
}

/// An error that a layer further out has explained passes through the inner layers as it is.
#[derive(Debug)]
struct Damage(String);

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Error for Damage {}

pub fn explain(format: &str, error: io::Error) -> io::Error {
    if error.raw_os_error().is_some() || error.get_ref().is_some_and(|inner| inner.is::<Damage>()) {
        return error;
    }
    io::Error::other(Damage(match error.kind() {
        ErrorKind::UnexpectedEof => format!("its {format} data is cut off"),
        ErrorKind::OutOfMemory => format!("its {format} data needs more than {} MiB", WINDOW_MAX >> 20),
        _ => format!("its {format} data is damaged ({error})"),
    }))
}

/// The crate's own reader stops after one frame, and checks no sum.
struct Zstd<R> {
    raw: BufReader<R>,
    frame: FrameDecoder,
}

impl<R: Read> Zstd<R> {
    fn advance(&mut self) -> Result<(), FrameDecoderError> {
        if !self.frame.is_finished() {
            return self.frame.decode_blocks(&mut self.raw, BlockDecodingStrategy::UptoBlocks(1)).map(drop);
        }
        match self.frame.reset(&mut self.raw) {
            Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                length, ..
            })) => {
                let skipped = io::copy(&mut self.raw.by_ref().take(length.into()), &mut io::sink());
                if skipped.ok() == Some(length.into()) {
                    Ok(())
                } else {
                    Err(FrameDecoderError::FailedToSkipFrame)
                }
            }
            other => other,
        }
    }
}

impl<R: Read> Read for Zstd<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.frame.can_collect() == 0 {
            if self.frame.is_finished() {
                let sum = self.frame.get_checksum_from_data();
                if sum.is_some() && sum != self.frame.get_calculated_checksum() {
                    return Err(io::Error::other("wrong checksum"));
                }
                if self.raw.fill_buf()?.is_empty() {
                    return Ok(0);
                }
            }
            if let Err(error) = self.advance() {
                let is_cut_off = self.raw.fill_buf()?.is_empty();
                return Err(if is_cut_off {
                    ErrorKind::UnexpectedEof.into()
                } else {
                    io::Error::other(error)
                });
            }
        }
        self.frame.read(buffer)
    }
}
