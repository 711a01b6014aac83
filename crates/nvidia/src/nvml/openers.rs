//! Finds the processes that have a GPU's device file open. The kernel knows, whatever state the GPU is in.

use std::{
    fs::{self, DirEntry},
    io,
    iter::successors,
    ops::RangeInclusive,
    os::unix::{
        ffi::OsStrExt,
        fs::{FileTypeExt, MetadataExt},
        process::parent_id,
    },
    path::{Path, PathBuf},
};

use chipmedic_agent::files::process::{has_gone, is_in_host_pid_namespace, pods};
use chipmedic_core::{Client, printable};

use crate::kubelet::OPERATOR_CLIENTS;

const DRIVER_MAJOR: u32 = 195;
/// Higher minor numbers belong to the control device and the like.
const MINOR_MAX: u32 = 247;
const ANCESTORS_MAX: usize = 16;
/// The first lets go when persistence mode is switched off, and the second takes part in the reset.
const TOLERATED: [&str; 2] = ["nvidia-persistenced", "nv-fabricmanager"];

#[derive(Default)]
pub struct Openers {
    pub clients: Vec<Client>,
    /// Why the list may be incomplete.
    pub gap: Option<String>,
}

/// Outside the host's PID namespace, neither NVML nor `/proc` shows every process.
pub fn check_pid_namespace(root: &Path) -> Result<(), String> {
    match is_in_host_pid_namespace(root) {
        Ok(true) => Ok(()),
        Ok(false) => {
            Err("the agent is not in the host's PID namespace, so it cannot see every process".to_owned())
        }
        Err(cause) => Err(format!("cannot tell the agent's PID namespace: {cause}")),
    }
}

/// NVIDIA's own programs that have any GPU open.
pub fn monitors(root: &Path) -> Vec<Client> {
    scan(root, &(0..=MINOR_MAX)).clients.into_iter().filter(|it| is_monitor(&it.name)).collect()
}

/// Whether the program is one that keeps GPUs open all the time, but runs no work on them.
pub fn is_monitor(program: &str) -> bool {
    OPERATOR_CLIENTS.iter().any(|client| client.program == program)
}

/// The processes that have one of these GPUs open, except our own and those that a reset tolerates.
pub fn scan(root: &Path, minors: &RangeInclusive<u32>) -> Openers {
    let (proc, mut openers) = (root.join("proc"), Openers::default());
    let unreadable = |path: &Path, cause| Some(format!("cannot read {}: {cause}", path.display()));
    let entries = match fs::read_dir(&proc).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
        Ok(entries) => entries,
        Err(cause) => return Openers { gap: unreadable(&proc, cause), ..openers },
    };
    for entry in entries {
        let Some(pid) = entry.file_name().to_str().and_then(|name| name.parse().ok()) else { continue };
        let dir = entry.path();
        match has_open(&dir, minors) {
            Ok(true) => openers.clients.extend(client(&dir, pid)),
            // The kernel answers "permission denied" for the files of a process that has just been reaped.
            Err(cause) if !has_gone(&cause) && dir.exists() => openers.gap = unreadable(&dir, cause),
            _ => {}
        }
    }
    openers.clients.sort_by_key(|client| client.pid);
    openers
}

fn has_open(process: &Path, minors: &RangeInclusive<u32>) -> io::Result<bool> {
    for descriptor in fs::read_dir(process.join("fd"))? {
        match is_gpu(&descriptor?, minors) {
            Ok(false) => {}
            Err(cause) if has_gone(&cause) => {}
            outcome => return outcome,
        }
    }
    Ok(false)
}

fn is_gpu(descriptor: &DirEntry, minors: &RangeInclusive<u32>) -> io::Result<bool> {
    let target = fs::read_link(descriptor.path())?;
    // Any other file may be on a mount that hangs.
    if !target.iter().any(|part| part == "dev" || part.as_bytes().starts_with(b"nvidia")) {
        return Ok(false);
    }
    // A container may have the device under another name.
    Ok(match fs::metadata(descriptor.path()) {
        Ok(file) if file.file_type().is_char_device() => {
            rustix::fs::major(file.rdev()) == DRIVER_MAJOR && minors.contains(&rustix::fs::minor(file.rdev()))
        }
        _ => base_name(&target)
            .strip_prefix("nvidia")
            .and_then(|it| it.parse().ok())
            .is_some_and(|it| minors.contains(&it)),
    })
}

fn base_name(path: &Path) -> String {
    printable(path.file_name().unwrap_or_default().to_string_lossy().trim_end_matches(" (deleted)"))
}

/// Names a process by its executable, since `comm` is cut short and reading `cmdline` can block.
fn client(process: &Path, pid: i32) -> Option<Client> {
    if is_ours(process) {
        return None;
    }
    let name = match fs::read_link(process.join("exe")).ok() {
        Some(program) => base_name(&program),
        // A process without an executable still counts, unless it has just exited.
        None => process
            .join("fd")
            .read_dir()
            .map_or_else(|e| !has_gone(&e), |mut it| it.next().is_some())
            .then(|| "unknown".to_owned())?,
    };
    // A label on the node stops no service of the host.
    let is_pausable = is_monitor(&name) && pods(process).is_some_and(|pods| !pods.is_empty());
    let serves = (name == "nv-hostengine").then(crate::rules::vocabulary::source);
    (!TOLERATED.contains(&name.as_str())).then_some(Client { pid, name, is_pausable, serves })
}

/// This process, the agent's probes beside it, its own children, and what those have started, such as an outside
/// test. The agent ends them all before a reset.
fn is_ours(process: &Path) -> bool {
    let parent = |process: &Path| -> Option<u32> {
        let stat = fs::read(process.join("stat")).ok()?;
        String::from_utf8_lossy(&stat).rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()
    };
    let is_our_child = |process: PathBuf| {
        // A process that is exiting loses its executable before it closes its files.
        let program = fs::read_link(process.join("exe")).ok();
        program.is_none_or(|its| fs::read_link("/proc/self/exe").is_ok_and(|ours| ours == its))
            && parent(&process).is_some_and(|parent| [parent_id(), std::process::id()].contains(&parent))
    };
    let ancestors =
        successors(Some(process.to_owned()), |it| Some(it.with_file_name(parent(it)?.to_string())));
    ancestors.take(ANCESTORS_MAX).any(is_our_child)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_without_an_executable_counts_unless_it_is_our_own_child() {
        let root = tempfile::tempdir().unwrap();
        for (pid, parent) in [(7, std::process::id()), (8, u32::MAX)] {
            let folder = root.path().join(format!("proc/{pid}"));
            fs::create_dir_all(folder.join("fd")).unwrap();
            fs::write(folder.join("stat"), format!("{pid} (chipmedic) R {parent} 0")).unwrap();
            std::os::unix::fs::symlink(root.path().join("dev/nvidia0"), folder.join("fd/3")).unwrap();
        }
        let pids: Vec<i32> = scan(root.path(), &(0..=0)).clients.iter().map(|it| it.pid).collect();
        assert_eq!(pids, [8]);
    }
}
