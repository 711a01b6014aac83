//! The file as text, and errors that name a place in it.

use std::{
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
};

use chipmedic_core::printable;
use toml::de::{DeTable, DeValue};

use super::{KeyTable, hints};

/// Each of these marks can cost the parser a kilobyte. A grade for every code in the catalog takes far fewer.
const MARKS: [char; 5] = ['=', ',', '.', '[', '{'];
const MARKS_MAX: usize = 20_000;
/// Our keys go 4 deep. The parser's own limit lets through enough to overflow the stack.
const DEPTH_MAX: usize = 16;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub String);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ConfigFile {
    pub path: PathBuf,
    pub text: String,
}

impl ConfigFile {
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let text = crate::files::text_at_start(path).map_err(|cause| match cause.line() {
            Some(line) => ConfigError(printable(&format!("{}:{line}: {cause}", path.display()))),
            None => ConfigError::of_file(path, cause),
        })?;
        // A failed write leaves such a file, and the defaults would put faulty devices back into service.
        let sets_nothing = text.lines().map(str::trim).all(|line| line.is_empty() || line.starts_with('#'));
        let is_dev_null = || path.metadata().is_ok_and(|it| it.file_type().is_char_device());
        if sets_nothing && !is_dev_null() {
            let cause =
                "the file is empty, or has only comments; if you mean the defaults, write mode = \"observe\"";
            return Err(ConfigError::of_file(path, cause));
        }
        Ok(Self { path: path.to_owned(), text })
    }

    /// Turns the parser's error into a message with the line number and what was probably meant.
    pub(super) fn complaint(&self, offset: usize, message: &str, tables: &[KeyTable]) -> ConfigError {
        ConfigError(self.at(offset, &(hints::improved(message, tables) + &self.lookalike_near(offset))))
    }

    /// Text that was pasted from a web page or a chat has spaces and quotes that only look like TOML's.
    fn lookalike_near(&self, offset: usize) -> String {
        let is_lookalike =
            |c: &char| !c.is_ascii() && (c.is_whitespace() || ('\u{2018}'..='\u{201f}').contains(c));
        let found =
            self.text.lines().nth(self.lines_before(offset)).and_then(|line| line.chars().find(is_lookalike));
        let hint = |c| format!("; the line has U+{:04X} in place of a plain space or quote", u32::from(c));
        found.map(hint).unwrap_or_default()
    }

    pub(super) fn check_limits(&self) -> Result<(), ConfigError> {
        if self.text.matches(MARKS).count() > MARKS_MAX {
            let cause =
                format!("it has more than {MARKS_MAX} keys and values; check that this is the right file");
            return Err(ConfigError::of_file(&self.path, cause));
        }
        let Ok(root) = DeTable::parse(&self.text) else { return Ok(()) };
        let mut level: Vec<_> = root.get_ref().values().collect();
        for _ in 0..DEPTH_MAX {
            for value in std::mem::take(&mut level) {
                match value.get_ref() {
                    DeValue::Table(table) => level.extend(table.values()),
                    DeValue::Array(items) => level.extend(items.iter()),
                    _ => {}
                }
            }
        }
        let Some(too_deep) = level.first() else { return Ok(()) };
        Err(ConfigError(
            self.at(too_deep.span().start, &format!("this is nested more than {DEPTH_MAX} deep")),
        ))
    }

    fn lines_before(&self, offset: usize) -> usize {
        memchr::memchr_iter(b'\n', self.text.as_bytes().get(..offset).unwrap_or_default()).count()
    }

    /// Puts the file's name and the offset's line before the cause.
    pub fn at(&self, offset: usize, cause: &str) -> String {
        let line = self.lines_before(offset) + 1;
        printable(&format!("{}:{line}: {cause}", self.path.display()))
    }
}

impl ConfigError {
    pub fn of_file(path: &Path, cause: impl std::fmt::Display) -> Self {
        Self(printable(&format!("{}: {cause}", path.display())))
    }
}
