//! Writes the page where only its owner can read it, since it has job names and serial numbers.

use std::{
    fs::{self, File, Permissions},
    io::{self, Read, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::Path,
};

use anyhow::Context;
use chipmedic_agent::usage;

use super::frame;
use crate::cli::fleet::history::History;

const PRIVATE: u32 = 0o600;

pub struct PageFile<'a>(&'a Path);

impl<'a> PageFile<'a> {
    /// Refuses to replace anything but a page: `--html *.json` would destroy the first saved file.
    pub fn new(path: &'a Path) -> anyhow::Result<Self> {
        let mut head = Vec::new();
        if fs::metadata(path).is_ok_and(|it| it.is_file()) {
            let read = File::open(path).and_then(|file| file.take(2).read_to_end(&mut head));
            read.with_context(|| format!("cannot read {}", path.display()))?;
        }
        if !maud::DOCTYPE.0.as_bytes().starts_with(&head) {
            return Err(usage(format!(
                "{} exists and is not a page; give --html another name",
                path.display()
            )));
        }
        Ok(Self(path))
    }

    pub fn write(&self, history: &History) -> anyhow::Result<()> {
        let write = || -> io::Result<()> {
            let mut file =
                File::options().write(true).create(true).truncate(true).mode(PRIVATE).open(self.0)?;
            // The mode above holds only for a new file. A device such as `/dev/stdout` keeps its own.
            if file.metadata()?.is_file() {
                file.set_permissions(Permissions::from_mode(PRIVATE))?;
            }
            file.write_all(frame::draw(history).0.as_bytes())
        };
        write().with_context(|| format!("cannot write {}", self.0.display()))
    }
}
