//! The file by which the Python monitor remembers a hang. Sharing it lets either program clear a hang that the
//! other reported.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use super::outage::HANG_CODE;
use crate::wire::Strategy;

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

pub fn path(state_file: &Path) -> PathBuf {
    with_suffix(state_file, ".dcgm-unresponsive")
}

/// None without a marker; else the strategy with which the hang was sent, if it names one.
pub fn read(path: &Path) -> Option<Option<Strategy>> {
    let bytes = chipmedic_agent::files::bytes(path, 1).ok()?;
    Some(String::from_utf8_lossy(&bytes).lines().nth(1).and_then(Strategy::from_name))
}

pub fn write(path: &Path, strategy: Strategy) -> io::Result<()> {
    let draft = with_suffix(path, ".tmp");
    fs::write(&draft, format!("{HANG_CODE}\n{}\n", strategy.name()))?;
    fs::rename(draft, path)
}

pub fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path)
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
