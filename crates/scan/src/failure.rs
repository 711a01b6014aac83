//! Why a log was not scanned to its end.

use std::io;

pub const STANDARD_INPUT: &str = "-";

pub enum Failure {
    Read(io::Error),
    Write(io::Error),
}

impl Failure {
    pub fn read(cause: impl Into<String>) -> Self {
        Self::Read(io::Error::other(cause.into()))
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Read(error)
    }
}

/// What a file is called in messages.
pub fn label(name: &str) -> &str {
    if name == STANDARD_INPUT { "standard input" } else { name }
}
