//! What can go wrong in a simulator command.

use std::{
    io,
    path::{Path, PathBuf},
};

/// Why a command, or opening a node, failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "unknown node model `{0}`: use h100, a100-pcie, gv100, 910a, 910b, 910b-infer, 910b-infer-hccs, a3, a5, 310p, 310p-duo or the path of a JSON file"
    )]
    UnknownModel(String),
    #[error("{} does not describe a node: {reason}", path.display())]
    BadModel { path: PathBuf, reason: String },
    #[error("unknown device `{name}`: this node has {known}")]
    UnknownDevice { name: String, known: String },
    #[error("cannot raise `{code}` on {device}: {reason}")]
    UnknownCode { code: String, device: String, reason: &'static str },
    #[error("{0}")]
    BadValue(String),
    #[error("no GPU was reset: {0}")]
    Refused(String),
    #[error("{} is not a simulated node: make one with `chipmedic sim new`", .0.display())]
    NotANode(PathBuf),
    #[error("{} already holds a simulated node: remove it or choose another folder", .0.display())]
    AlreadyANode(PathBuf),
    #[error("{} is damaged: {cause}", path.display())]
    Damaged { path: PathBuf, cause: serde_json::Error },
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("cannot write the output: {0}")]
    Output(io::Error),
}

impl Error {
    /// Whether the words of the command were wrong, as opposed to the folder or the machine.
    pub fn is_usage(&self) -> bool {
        matches!(
            self,
            Self::UnknownModel(_)
                | Self::BadModel { .. }
                | Self::UnknownDevice { .. }
                | Self::UnknownCode { .. }
                | Self::BadValue(_)
        )
    }
}

/// Names the path in an I/O error.
pub(crate) trait AtPath<T> {
    fn at(self, path: &Path) -> Result<T, Error>;
}

impl<T> AtPath<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| Error::Io { path: path.to_owned(), cause })
    }
}
