//! Finds the logs in folders, archives and compressed files, however they are nested.

use std::{
    cell::Cell,
    collections::HashSet,
    fs::{self, File},
    io::{self, BufReader, Cursor, ErrorKind, IsTerminal, Read, Seek},
    os::{
        fd::AsFd,
        unix::fs::{FileTypeExt, MetadataExt},
    },
    path::Path,
};

use encoding_rs_io::DecodeReaderBytes;
use zip::{ZipArchive, result::ZipError};

use super::{
    Failure, STANDARD_INPUT,
    content::{self, Content},
    decompress::{self, Explained, explain},
    label,
    progress::Progress,
    sparse::{WithoutHoles, has_holes},
};

/// Each compression and each archive is a layer, so a `.tar.gz` is two.
const LAYERS_MAX: u8 = 8;
/// A zip's index is at its end, so one that comes as a stream is copied to a temporary file.
const COPIED_ZIP_MAX: u64 = 4 << 30;
/// What tar may put between two files' data: names and attributes, which its reader keeps in memory.
const TAR_HEADERS_MAX: u64 = 4 << 20;

pub trait Visitor {
    fn log(&mut self, name: &str, text: &mut dyn Read) -> Result<(), Failure>;
    /// Searches a file that is no text, and is not taken for a log.
    fn binary(&mut self, name: &str, bytes: &mut dyn Read) -> Result<(), Failure>;
    fn unreadable(&mut self, name: &str, error: io::Error);
}

pub struct Unpacker<'a> {
    visitor: &'a mut dyn Visitor,
    shows_progress: bool,
    /// The files of folders that were read, since sosreports and `/var/log` link to their own.
    seen: HashSet<(u64, u64)>,
    /// Whether the path at hand has given a log, or an error.
    has_outcome: bool,
}

impl<'a> Unpacker<'a> {
    pub fn new(visitor: &'a mut dyn Visitor, shows_progress: bool) -> Self {
        Self { visitor, shows_progress, seen: HashSet::new(), has_outcome: false }
    }

    /// Fails only if the report cannot be written.
    pub fn path(&mut self, path: &Path) -> io::Result<()> {
        self.has_outcome = false;
        let is_folder = path != Path::new(STANDARD_INPUT) && path.is_dir();
        let outcome = if is_folder { self.folder(path) } else { self.file(path) };
        let has_log = |()| if self.has_outcome { Ok(()) } else { Err(Failure::read("it holds no text")) };
        let outcome = outcome.and_then(has_log);
        self.settle(&path.to_string_lossy(), outcome)
    }

    /// Records a read error and goes on with the next file. Only a write error is returned.
    fn settle(&mut self, name: &str, outcome: Result<(), Failure>) -> io::Result<()> {
        match outcome {
            Ok(()) => {}
            Err(Failure::Write(error)) => return Err(error),
            Err(Failure::Read(error)) => {
                self.has_outcome = true;
                self.visitor.unreadable(name, error);
            }
        }
        Ok(())
    }

    /// Links to folders are not followed: in an unpacked report they may lead into this machine's own files.
    fn folder(&mut self, path: &Path) -> Result<(), Failure> {
        let mut entries = fs::read_dir(path)?.collect::<io::Result<Vec<_>>>()?;
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in entries {
            let path = entry.path();
            let outcome = match fs::metadata(&path) {
                Ok(_) if entry.file_type()?.is_dir() => self.folder(&path),
                Ok(file) if file.is_file() && self.seen.insert((file.dev(), file.ino())) => self.file(&path),
                Err(error) if !entry.file_type()?.is_symlink() => Err(error.into()),
                _ => Ok(()),
            };
            self.settle(&path.to_string_lossy(), outcome).map_err(Failure::Write)?;
        }
        Ok(())
    }

    fn file(&mut self, path: &Path) -> Result<(), Failure> {
        let name = path.to_string_lossy();
        let mut file = match &*name {
            STANDARD_INPUT => File::from(io::stdin().as_fd().try_clone_to_owned()?),
            _ => File::open(path)?,
        };
        let (metadata, null) = (file.metadata()?, rustix::fs::makedev(1, 3));
        if name != STANDARD_INPUT
            && metadata.file_type().is_char_device()
            && metadata.rdev() != null
            && !file.is_terminal()
        {
            return Err(Failure::read("it is a device, not a saved log; try: sudo dmesg | chipmedic scan"));
        }
        let head = content::head_of(&mut file)?;
        let rest: Box<dyn Read> = match content::identify(&head) {
            Content::Zip if metadata.is_file() => return self.zip(&name, file, 1),
            // In an archive, the zeros are data.
            Content::Text | Content::Binary if has_holes(&metadata) => Box::new(WithoutHoles::new(file)),
            _ => Box::new(file),
        };
        let mut raw = Cursor::new(head).chain(rest);
        if self.shows_progress {
            let size = metadata.is_file().then_some(metadata.len());
            return self.stream(&name, &mut Progress::new(raw, label(&name), size), 0);
        }
        self.stream(&name, &mut raw, 0)
    }

    pub fn stream(&mut self, name: &str, raw: &mut dyn Read, layers: u8) -> Result<(), Failure> {
        let head = content::head_of(raw)?;
        let content = content::identify(&head);
        let mut raw = Cursor::new(head).chain(raw);
        match content {
            Content::Text => {
                self.has_outcome = true;
                self.visitor.log(name, &mut raw)
            }
            Content::MarkedText => {
                self.has_outcome = true;
                self.visitor.log(name, &mut DecodeReaderBytes::new(raw))
            }
            Content::Binary => self.visitor.binary(name, &mut raw),
            Content::Opaque => {
                self.visitor.binary(name, &mut raw)?;
                Err(Failure::read("it is no text, and looks compressed or encrypted"))
            }
            Content::Unreadable(what) => Err(Failure::read(format!("it is {what}"))),
            _ if layers == LAYERS_MAX => {
                Err(Failure::read(format!("it is packed more than {LAYERS_MAX} times; unpack it first")))
            }
            Content::Gzip => self.stream(name, &mut decompress::gzip(raw), layers + 1),
            Content::Xz => self.stream(name, &mut decompress::xz(raw), layers + 1),
            Content::Zstd => self.stream(name, &mut decompress::zstd(raw), layers + 1),
            Content::Tar => self.tar(name, &mut raw, layers + 1),
            Content::Zip => self.zip(name, copied(&mut raw)?, layers + 1),
        }
    }

    fn tar(&mut self, name: &str, raw: &mut dyn Read, layers: u8) -> Result<(), Failure> {
        let allowance = Cell::new(TAR_HEADERS_MAX);
        let mut archive = tar::Archive::new(TarStream { raw, allowance: &allowance });
        for entry in archive.entries()? {
            let mut entry = entry.map_err(|error| explain("tar", error))?;
            allowance.set(entry.size().saturating_add(TAR_HEADERS_MAX));
            let kind = entry.header().entry_type();
            if kind.is_file() || kind.is_contiguous() || kind.is_gnu_sparse() {
                let member = member(name, &String::from_utf8_lossy(&entry.path_bytes()));
                let outcome = self.stream(&member, &mut Explained("tar", &mut entry), layers);
                self.settle(&member, outcome).map_err(Failure::Write)?;
            }
        }
        // Reading on checks the sum of the compression around it, and finds an archive that was appended.
        let mut rest = BufReader::new(archive.into_inner().raw).bytes();
        match rest.find(|byte| !matches!(byte, Ok(0))).transpose()? {
            Some(_) => Err(Failure::read("more data follows the end of its tar archive")),
            None => Ok(()),
        }
    }

    fn zip(&mut self, name: &str, file: File, layers: u8) -> Result<(), Failure> {
        let mut archive = ZipArchive::new(BufReader::new(file))
            .map_err(|error| Failure::read(format!("its zip data is cut off or damaged ({error})")))?;
        for index in 0..archive.len() {
            let member = member(name, archive.name_for_index(index).unwrap_or_default());
            let outcome = match archive.by_index(index) {
                Ok(entry) if entry.is_file() => self.stream(&member, &mut Explained("zip", entry), layers),
                Ok(_) => Ok(()),
                Err(ZipError::UnsupportedArchive(ZipError::PASSWORD_REQUIRED)) => {
                    Err(Failure::read("it is encrypted; unpack it first"))
                }
                Err(error) => Err(Failure::read(format!("{error}; unpack it first"))),
            };
            self.settle(&member, outcome).map_err(Failure::Write)?;
        }
        Ok(())
    }
}

fn member(archive: &str, path: &str) -> String {
    format!("{archive}/{}", path.trim_start_matches("./").trim_start_matches('/'))
}

fn copied(zip: &mut dyn Read) -> io::Result<File> {
    let mut copy = tempfile::tempfile().map_err(|error| {
        io::Error::other(format!("a zip in a stream needs a temporary file ({error}); set TMPDIR"))
    })?;
    if io::copy(&mut zip.take(COPIED_ZIP_MAX + 1), &mut copy)? > COPIED_ZIP_MAX {
        let limit = COPIED_ZIP_MAX >> 30;
        return Err(io::Error::other(format!("it is a zip of more than {limit} GiB; give it as a file")));
    }
    copy.rewind()?;
    Ok(copy)
}

/// A whole archive ends with blocks of zeros, but the crate takes any end of its input for one.
struct TarStream<'a> {
    raw: &'a mut dyn Read,
    allowance: &'a Cell<u64>,
}

impl Read for TarStream<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.raw.read(buffer)?;
        if count == 0 && !buffer.is_empty() {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let left = self.allowance.get().checked_sub(count as u64);
        self.allowance.set(left.ok_or_else(|| io::Error::other("a header is too long"))?);
        Ok(count)
    }
}
