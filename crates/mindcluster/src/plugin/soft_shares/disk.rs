//! The files that containers mount: one that a chip's users share, and a folder with each pod's quota.
//!
//! The disk is the only record of the folders, so a restart loses none.

use std::{
    collections::BTreeSet,
    fs::{self, DirBuilder, File, Permissions},
    io::{self, ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
};

use chipmedic_ascend::hardware::DieSerial;
use chipmedic_kubernetes::{Pod, PodUid};

use super::{Problem, quota::Quota};
use crate::{Options, jobs::JobAddress};

const PARENT: &str = "/etc/enpu";
const CONFIG: &str = "npu_info.config";
/// It holds the UID of the pod that a folder is for.
const OWNER: &str = ".pod";
const DRAFT: &str = ".draft";
const FOLDER_MODE: u32 = 0o755;
const FILE_MODE: u32 = 0o644;

pub struct ShareRequest {
    pub job: JobAddress,
    pub pod: PodUid,
    /// As in the name of its device node.
    pub chip: u32,
    pub die: DieSerial,
    pub quota: Quota,
    pub shared_file: PathBuf,
}

/// A folder `<namespace>.<job>/<chip>_<slot>`.
#[derive(Debug)]
pub struct Folder {
    pub path: PathBuf,
    pub job: JobAddress,
    /// None for one that upstream's plugin made.
    pub pod: Option<PodUid>,
    chip: u32,
    slot: u32,
}

/// A pod of no job is a job of its own.
pub fn job_of(pod: &Pod) -> Option<JobAddress> {
    JobAddress::of(pod).or_else(|| JobAddress::new(&pod.namespace, &pod.uid.0))
}

pub fn standing(options: &Options) -> Vec<Folder> {
    let jobs = subfolders(&options.on_node(PARENT)).filter_map(|(path, name)| {
        let (namespace, job) = name.split_once('.')?;
        Some((path, JobAddress::new(namespace, job)?))
    });
    let folders = jobs.flat_map(|(path, job)| {
        subfolders(&path).filter_map(move |(path, name)| {
            let (chip, slot) = name.split_once('_')?;
            let (chip, slot) = (chip.parse().ok()?, slot.parse().ok()?);
            let pod = chipmedic_agent::files::text(&path.join(OWNER)).ok().map(PodUid);
            Some(Folder { path, job: job.clone(), pod, chip, slot })
        })
    });
    folders.collect()
}

/// It follows no symlink.
fn subfolders(parent: &Path) -> impl Iterator<Item = (PathBuf, String)> + use<> {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    folders.filter_map(|entry| Some((entry.path(), entry.file_name().into_string().ok()?)))
}

/// Returns the pod's folder, which appears whole or not at all.
pub fn make(options: &Options, order: &ShareRequest) -> Result<PathBuf, Problem> {
    let on_chip = standing(options).into_iter().filter(|folder| folder.chip == order.chip);
    let used: BTreeSet<_> = on_chip.map(|folder| folder.slot).collect();
    let slot = (0..=u32::MAX).find(|slot| !used.contains(slot)).unwrap_or_default();
    let job = options.on_node(PARENT).join(format!("{}.{}", order.job.namespace(), order.job.name()));
    let folder = job.join(format!("{}_{slot}", order.chip));

    let failed = |path: &Path, error| Problem::Disk(format!("{}: {error}", path.display()));
    touch(&order.shared_file).map_err(|error| failed(&order.shared_file, error))?;
    let draft = options.on_node(PARENT).join(DRAFT);
    let made = write_draft(&draft, order, slot).and_then(|()| {
        make_folders(&job)?;
        fs::rename(&draft, &folder)
    });
    if let Err(error) = made {
        let _ = (fs::remove_dir_all(&draft), fs::remove_dir(&job));
        return Err(failed(&folder, error));
    }
    Ok(folder)
}

/// Running containers keep their state in it, so it is never emptied or removed.
fn touch(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), make_folders)?;
    match File::create_new(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists && path.is_file() => Ok(()),
        outcome => outcome.map(drop),
    }
}

fn make_folders(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(FOLDER_MODE).create(path)
}

fn write_draft(
    draft: &Path,
    ShareRequest { pod, chip, die, quota, .. }: &ShareRequest,
    slot: u32,
) -> io::Result<()> {
    let config = [
        format!("physical-npu-id={chip}"),
        format!("virtual-npu-id={slot}"),
        format!("aicore-quota={}", quota.cores),
        format!("memory-quota={}", quota.memory_mb),
        format!("shm-id={die}"),
        format!("scheduling-policy={}", quota.policy as u8),
    ];
    // One that a crash has left is written over.
    make_folders(draft)?;
    fs::set_permissions(draft, Permissions::from_mode(FOLDER_MODE))?;
    for (name, text) in [(CONFIG, &config.join("\n")), (OWNER, &pod.0)] {
        let mut file = File::create(draft.join(name))?;
        file.set_permissions(Permissions::from_mode(FILE_MODE))?;
        file.write_all(text.as_bytes())?;
        // After a power cut the kubelet starts the pod again without asking us.
        file.sync_all()?;
    }
    Ok(())
}

/// The job's folder goes with the last one in it.
pub fn remove(folder: &Folder) -> io::Result<()> {
    fs::remove_dir_all(&folder.path)?;
    let _ = folder.path.parent().map(fs::remove_dir);
    Ok(())
}
