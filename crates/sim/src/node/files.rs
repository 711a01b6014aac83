//! Replacing a file in one step.

use std::{fs, path::Path};

use crate::error::{AtPath, Error};

/// Replaces a file so that readers see the old content or the new. The caller holds the node's lock.
pub(crate) fn replace_file(path: &Path, content: &[u8]) -> Result<(), Error> {
    let draft = path.with_extension("draft");
    fs::write(&draft, content).at(&draft)?;
    fs::rename(&draft, path).at(path)
}
