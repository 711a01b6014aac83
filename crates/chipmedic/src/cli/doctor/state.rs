//! Whether the state folder can keep what the agent must not lose.

use std::{fs, os::unix::fs::PermissionsExt};

use chipmedic_agent::{
    backend::{Findings, Spec, Topic},
    files::can_write_in,
    store::{self, Store},
};
use rustix::fs::statfs;

/// A full history and its log fit into this.
const FREE_BYTES_MIN: u64 = 16 << 20;
/// The magic numbers of tmpfs and overlayfs, each with what its files do not outlast.
const VOLATILE: [(i128, &str); 2] = [(0x0102_1994, "a reboot"), (0x794c_7630, "its container")];

pub fn examine(Spec { state_dir: dir, documents, .. }: &Spec, has_agent: bool, findings: &mut Findings) {
    let shown = dir.display();
    let absolute = std::path::absolute(dir).unwrap_or_else(|_| dir.to_owned());
    let nearest = absolute.ancestors().find(|it| it.exists()).unwrap_or(dir);
    if let Err(cause) = can_write_in(nearest) {
        let fix = "run as root, or name a folder that you can write with --state-dir";
        return findings.fail(Topic::State, format!("cannot write in {}: {cause}", nearest.display()), fix);
    }
    // A running agent has already read the file, and a copy made during its writes could look damaged.
    let refusal = (!has_agent).then(|| Store::copy_of(dir, documents).err()).flatten();
    if let Some(message) = refusal.map(|cause| cause.to_string()).or_else(|| store::kept_aside(dir)) {
        let (message, fix) =
            message.rsplit_once("; ").unwrap_or((&message, "check the disk, and the file's owner"));
        return findings.fail(Topic::State, message, fix);
    }
    let disk = statfs(nearest).ok();
    let free = disk.map(|it| it.f_bavail.saturating_mul(it.f_bsize.try_into().unwrap_or(0)));
    let volatile = VOLATILE.iter().find(|(magic, _)| disk.is_some_and(|it| i128::from(it.f_type) == *magic));
    if let Some(free) = free.filter(|free| *free < FREE_BYTES_MIN) {
        let fix = "make room, or choose another folder with --state-dir; nothing is reset while the state cannot be stored";
        findings.fail(Topic::State, format!("{shown} has only {} MiB free", free >> 20), fix);
    } else if fs::metadata(dir).is_ok_and(|it| it.permissions().mode() & 0o022 != 0) {
        findings.warn(
            Topic::State,
            format!("other users can change {shown}"),
            &format!("chmod go-w {shown}"),
        );
    } else if let Some((_, end)) = volatile {
        let message = format!("{shown} may not outlast {end}, nor then would isolations and budgets");
        findings.warn(
            Topic::State,
            message,
            "put it on the node's disk, with --state-dir or a hostPath volume",
        );
    } else {
        findings.ok(Topic::State, format!("{shown}{}", if dir.exists() { "" } else { " can be made" }));
    }
}
