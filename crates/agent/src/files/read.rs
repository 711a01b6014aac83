//! Reads a settings file. Whatever the path leads to, this takes little memory and does not hang.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::FileTypeExt,
    path::Path,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{Access, Mode, OFlags, access, fcntl_setfl},
    io::retry_on_intr,
};

/// Four times what a ConfigMap can hold.
const TEXT_MIB_MAX: u64 = 4;
/// Whoever feeds a named pipe may have been started just after us.
const WRITER_WITHIN: Timespec = Timespec { tv_sec: 2, tv_nsec: 0 };

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("this is not a regular file")]
    NotRegular,
    #[error("this is a pipe that nothing writes to")]
    NoWriter,
    #[error("it is larger than {mib} MiB; check that this is the right file")]
    TooLarge { mib: u64 },
    #[error("this is not text; save the file as UTF-8")]
    Binary { line: usize },
}

impl Error {
    pub fn is_absence(&self) -> bool {
        matches!(self, Error::Io(error) if error.kind() == io::ErrorKind::NotFound)
    }

    pub fn line(&self) -> Option<usize> {
        if let Error::Binary { line } = self { Some(*line) } else { None }
    }
}

/// Reads a regular file, up to the given size.
pub fn bytes(path: &Path, mib_max: u64) -> Result<Vec<u8>, Error> {
    // Merely opening a device can set something off.
    if !fs::metadata(path)?.is_file() {
        return Err(Error::NotRegular);
    }
    rest_of(open_nonblocking(path)?, Vec::new(), mib_max)
}

/// Reads a regular file as text.
pub fn text(path: &Path) -> Result<String, Error> {
    decode(&bytes(path, TEXT_MIB_MAX)?)
}

/// Reads text when the program starts, where a pipe or `/dev/null` will do too. A slow writer is waited for.
pub fn text_at_start(path: &Path) -> Result<String, Error> {
    text_or_pipe(path, TEXT_MIB_MAX)
}

/// As [`text_at_start`], up to the given size.
pub fn text_or_pipe(path: &Path, mib_max: u64) -> Result<String, Error> {
    let (file, mut head) = (open_nonblocking(path)?, Vec::new());
    if file.metadata()?.file_type().is_fifo() {
        let ready = retry_on_intr(|| poll(&mut [PollFd::new(&file, PollFlags::IN)], Some(&WRITER_WITHIN)));
        // A read gives end-of-file only if the pipe has no writer.
        if ready == Ok(0) && matches!((&file).take(1).read_to_end(&mut head), Ok(0)) {
            return Err(Error::NoWriter);
        }
    }
    fcntl_setfl(&file, OFlags::empty()).map_err(io::Error::from)?;
    decode(&rest_of(file, head, mib_max)?)
}

/// Gives the text as UTF-8 or as its byte-order mark says, with every line ending in `\n`.
pub fn decode(bytes: &[u8]) -> Result<String, Error> {
    let mut text = encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n").replace('\r', "\n");
    // Joined files have marks in the middle, web pages add zero-width spaces, DOS ends with Ctrl-Z.
    text.retain(|c| !matches!(c, '\u{feff}' | '\u{200b}' | '\u{1a}'));
    match text.lines().position(|line| line.contains('\0')) {
        Some(index) => Err(Error::Binary { line: index + 1 }),
        None => Ok(text),
    }
}

pub fn can_write_in(dir: &Path) -> io::Result<()> {
    // With the dot, a plain file fails as "not a directory".
    Ok(access(dir.join("."), Access::WRITE_OK | Access::EXEC_OK)?)
}

pub fn open_nonblocking(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC | OFlags::NOCTTY;
    Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
}

fn rest_of(file: File, mut bytes: Vec<u8>, mib_max: u64) -> Result<Vec<u8>, Error> {
    let bytes_max = mib_max << 20;
    file.take(bytes_max + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > bytes_max { Err(Error::TooLarge { mib: mib_max }) } else { Ok(bytes) }
}

#[cfg(test)]
mod tests {
    use std::{io::Write, os::fd::AsRawFd, thread};

    use chipmedic_fuzz as fuzz;

    use super::*;

    #[test]
    fn a_file_may_be_just_as_large_as_its_limit() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "x".repeat(4 << 20)).unwrap();
        assert_eq!(text(file.path()).unwrap().len(), 4 << 20);
        fs::write(&file, "x".repeat((4 << 20) + 1)).unwrap();
        assert!(matches!(text(file.path()), Err(Error::TooLarge { mib: 4 })));
    }

    #[test]
    fn a_pipe_is_read_only_at_the_start_and_only_if_it_has_a_writer() {
        let dir = tempfile::tempdir().unwrap();
        let named = dir.path().join("pipe");
        rustix::fs::mkfifoat(rustix::fs::CWD, &named, Mode::RWXU).unwrap();
        assert!(matches!(text(&named), Err(Error::NotRegular)));

        let (reader, mut writer) = io::pipe().unwrap();
        let slow = thread::spawn(move || text_at_start(format!("/dev/fd/{}", reader.as_raw_fd()).as_ref()));
        // These outlast the other thread's patience with a pipe that has no writer.
        (0..2).for_each(|_| assert!(matches!(text_at_start(&named), Err(Error::NoWriter))));
        writer.write_all(b"late\r\n").unwrap();
        drop(writer);
        assert_eq!(slow.join().unwrap().unwrap(), "late\n");
        assert_eq!(text_at_start("/dev/null".as_ref()).unwrap(), "");
    }

    #[test]
    fn fuzz_text_is_the_same_however_it_was_saved() {
        fuzz::cases(|rng| {
            let text = fuzz::text(rng).replace(['\0', '\r', '\u{1a}', '\u{feff}', '\u{200b}'], "");
            assert_eq!(decode(&fuzz::saved(&text, rng)).unwrap(), text);
        });
    }

    #[test]
    fn fuzz_any_bytes_are_clean_text_or_are_refused_with_a_line() {
        fuzz::mutations(&["a = 1\r\n[é]\n"], |bytes| match decode(bytes) {
            Ok(text) => {
                assert!(!text.contains(['\0', '\r', '\u{feff}']) && decode(text.as_bytes()).unwrap() == text)
            }
            Err(error) => assert!(error.line().is_some_and(|line| line <= bytes.len())),
        });
    }
}
