//! Packs a report with its evidence.

use std::path::Path;

use anyhow::ensure;
use chipmedic_agent::view::BoardReport;
use flate2::{Compression, write::GzEncoder};
use tempfile::NamedTempFile;

const FOLDER: &str = "chipmedic-report";
/// Twice what an agent keeps.
const BYTES_MAX: usize = 512 << 20;
const BLOCK_BYTES: usize = 512;

/// The file has the mode 0600, and appears only when it is whole.
pub fn write(
    path: &Path,
    report: &BoardReport,
    ticket: &str,
    mut next_file: impl FnMut() -> anyhow::Result<Option<(String, Vec<u8>)>>,
) -> anyhow::Result<()> {
    // It may be the bundle of the slot's last board.
    ensure!(path.symlink_metadata().is_err(), "it exists; name another file, or remove it");
    let draft = NamedTempFile::new_in(std::path::absolute(path)?.parent().unwrap_or(path))?;
    let (mut tar, mut total) = (tar::Builder::new(GzEncoder::new(draft, Compression::fast())), 0);
    let mut add = |name: &str, bytes: &[u8]| {
        total += BLOCK_BYTES + bytes.len();
        ensure!(total <= BYTES_MAX, "the agent sent more than {} MiB", BYTES_MAX >> 20);
        ensure!(name.split('/').all(|part| part != ".."), "the agent sent a file named {name:?}");
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        header.set_mode(0o600);
        header.set_mtime(report.as_of.as_second().try_into().unwrap_or_default());
        Ok(tar.append_data(&mut header, format!("{FOLDER}/{name}"), bytes)?)
    };
    add("report.md", ticket.as_bytes())?;
    add("report.json", &serde_json::to_vec_pretty(report)?)?;
    for incident in &report.incidents {
        let lines: String = incident.kernel_lines.iter().map(|line| format!("{line}\n")).collect();
        add(&format!("incident-{}/kernel.log", incident.id), lines.as_bytes())?;
        add(
            &format!("incident-{}/counters.json", incident.id),
            &serde_json::to_vec_pretty(&incident.captures)?,
        )?;
    }
    while let Some((name, bytes)) = next_file()? {
        add(&name, &bytes)?;
    }
    tar.into_inner()?.finish()?.persist_noclobber(path).map_err(|it| it.error)?;
    Ok(())
}
