//! Copies the reset and data-trace ConfigMaps of this node's jobs into folders that their pods mount. It
//! uses `jobs`.

mod disk;
mod folder;
mod follow;
mod plan;

pub(crate) use disk::write_file;
pub(crate) use follow::run;
