//! The file as text, and errors that name a place in it.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use chipmedic_core::{SAVED_TEXT_READ_MAX, printable, saved_text};
use serde::de::DeserializeOwned;

use super::hints;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub(super) String);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ConfigFile {
    pub path: PathBuf,
    pub text: String,
}

impl ConfigFile {
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let mut bytes = Vec::new();
        let read = File::open(path).and_then(|file| file.take(SAVED_TEXT_READ_MAX).read_to_end(&mut bytes));
        read.map_err(|cause| ConfigError::of_file(path, cause))?;
        let text = saved_text(&bytes).map_err(|cause| ConfigError::of_file(path, cause))?;
        Ok(Self { path: path.to_owned(), text })
    }

    pub(super) fn parse<T: DeserializeOwned>(&self) -> Result<T, ConfigError> {
        toml::from_str(&self.text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            ConfigError(self.at(offset, &hints::improved(error.message())))
        })
    }

    pub(super) fn at(&self, offset: usize, cause: &str) -> String {
        let line = self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1;
        printable(&format!("{}:{line}: {cause}", self.path.display()))
    }
}

impl ConfigError {
    pub fn of_file(path: &Path, cause: impl std::fmt::Display) -> Self {
        Self(printable(&format!("{}: {cause}", path.display())))
    }
}
