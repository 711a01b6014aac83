//! Reads a settings file, and says what is wrong at a place in it.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use chipmedic_agent::files::{self, Error};
use chipmedic_core::printable;

/// Upstream's longest file has some 130 lines. The limit bounds the warnings, of which each line may cause one.
const LINES_MAX: usize = 10_000;
/// Longer than any name or list item; a wrong file can have a line of megabytes.
const EXCERPT_LENGTH_MAX: usize = 80;

/// Shown as `FILE:LINE: cause`, or as `FILE: cause` when no line is to blame.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{}: {cause}", path.display(), line.map(|line| format!(":{line}")).unwrap_or_default())]
pub struct Problem {
    pub path: PathBuf,
    pub line: Option<usize>,
    pub cause: String,
}

impl Problem {
    pub(crate) fn at(path: &Path, line: usize, cause: impl fmt::Display) -> Self {
        Self { line: Some(line), ..Self::of(path, cause) }
    }

    pub(crate) fn of(path: &Path, cause: impl fmt::Display) -> Self {
        Self { path: path.to_owned(), line: None, cause: printable(&cause.to_string()) }
    }

    pub(crate) fn unreadable(path: &Path, error: &Error) -> Self {
        match error {
            Error::Io(error) => Self::of(path, format!("cannot be read: {error}; check the path")),
            _ => Self { line: error.line(), ..Self::of(path, error) },
        }
    }
}

pub(super) fn read_text(path: &Path) -> Result<String, Problem> {
    let text = files::text_at_start(path).map_err(|error| Problem::unreadable(path, &error))?;
    if text.lines().count() > LINES_MAX {
        let cause = format!("has more than {LINES_MAX} lines; check that this is the right file");
        return Err(Problem::of(path, cause));
    }
    Ok(text)
}

/// The file's own text, in quotes and cut short, for use in a cause.
pub(crate) fn excerpt(text: &str) -> String {
    match text.char_indices().nth(EXCERPT_LENGTH_MAX) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
