//! The one kind of error that has an exit code of its own.

/// Wrong usage or configuration, which exits with 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(String);

pub fn usage(cause: impl ToString) -> anyhow::Error {
    Usage(cause.to_string()).into()
}
