//! Something wrong at a place in a file.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use chipmedic_core::printable;

/// Longer than any name or list item; a wrong file can have a line of megabytes.
const EXCERPT_LENGTH_MAX: usize = 80;

/// Shown as `FILE:LINE: cause`, or as `FILE: cause` when no line is to blame.
#[derive(Clone, Debug, PartialEq, Eq)]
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
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}: {}", self.path.display(), self.cause),
            None => write!(f, "{}: {}", self.path.display(), self.cause),
        }
    }
}

impl std::error::Error for Problem {}

/// The file's own text, in quotes and cut short, for use in a cause.
pub(crate) fn excerpt(text: &str) -> String {
    match text.char_indices().nth(EXCERPT_LENGTH_MAX) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
