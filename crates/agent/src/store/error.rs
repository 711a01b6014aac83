//! Why the state cannot be used, in words that say what to do.

use std::{io, path::PathBuf};

use super::layout::FORMAT_VERSION;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot use the state folder {path}: {cause}; choose another with --state-dir")]
    Folder { path: PathBuf, cause: io::Error },
    #[error("another agent is using the state folder {0}")]
    InUse(PathBuf),
    #[error("the state folder {0} was removed or replaced; restart the agent")]
    Gone(PathBuf),
    #[error(
        "{path} has format version {version}, and this release reads up to {FORMAT_VERSION}; run a newer chipmedic"
    )]
    Newer { path: PathBuf, version: i32 },
    #[error("{0} is not chipmedic's; choose another folder with --state-dir")]
    Foreign(PathBuf),
    #[error("{path} is damaged ({cause}); an agent that starts will move it aside")]
    Damaged { path: PathBuf, cause: String },
    #[error("{path}: {cause}")]
    Sqlite { path: PathBuf, cause: rusqlite::Error },
}
