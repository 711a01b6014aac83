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
use chipmedic_kubernetes::{Pod, PodUid, wire::plugin::Mount};

use super::quota::{self, Quota};
use crate::{
    Options, Slicing,
    jobs::JobAddress,
    plugin::{
        refusal::{Refusal, ShareProblem},
        response,
        view::View,
        volcano,
    },
};

const PARENT: &str = "/etc/enpu";
const CONFIG_IN_CONTAINER: &str = "/etc/enpu/vcann-rt/";
const CONFIG: &str = "npu_info.config";
/// It holds the UID of the pod that a folder is for.
const OWNER: &str = ".pod";
const DRAFT: &str = ".draft";
const FOLDER_MODE: u32 = 0o755;
const FILE_MODE: u32 = 0o644;

struct ShareRequest {
    job: JobAddress,
    pod: PodUid,
    /// As in the name of its device node.
    chip: u32,
    die: DieSerial,
    quota: Quota,
    shared_file: PathBuf,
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

pub fn existing(options: &Options) -> Vec<Folder> {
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

/// Makes the pod's files, and returns what its containers mount. A pod that would be refused gets no files.
pub async fn prepare(view: &View<'_>, pod: &Pod) -> Result<Vec<Mount>, Refusal> {
    let Slicing::SoftShares { config_dir } = &view.options.slicing else { return Ok(Vec::new()) };
    let (quota, asked) = (Quota::of(pod)?, pod.peak_request(&view.base_resource()));
    if asked != quota.cores {
        return Err(ShareProblem::Count {
            pod: pod.full_name(),
            key: quota::CORES,
            asked,
            quota: quota.cores,
        }
        .into());
    }
    let mut chips = volcano::promised(view, pod).unwrap_or_default();
    chips.dedup();
    let [name] = chips.as_slice() else { return Err(ShareProblem::SeveralChips(pod.full_name()).into()) };
    response::answer(view, &chips)?;

    let (hardware, gone) = (&view.inventory.hardware, || Refusal::Gone(name.clone()));
    let device = view.device(name).ok_or_else(gone)?;
    let number = response::number(hardware, device).ok_or_else(gone)?;
    let die = hardware.chip(device.chip).and_then(|chip| chip.die_serial);
    let die = die.ok_or_else(|| ShareProblem::NoDieId(name.clone()))?;
    let job = job_of(pod).ok_or_else(|| ShareProblem::Nameless(pod.full_name()))?;
    let shared_file = view.options.on_node(config_dir).join(number.to_string()).join(die.to_string());
    let shared = Mount {
        container_path: format!("/dev/shm/{die}"),
        host_path: shared_file.display().to_string(),
        read_only: false,
    };
    let request = ShareRequest { job, pod: pod.uid.clone(), chip: number, die, quota, shared_file };

    let options = view.options.clone();
    let made = tokio::task::spawn_blocking(move || make(&options, &request)).await;
    let host_path =
        made.unwrap_or_else(|error| Err(ShareProblem::Disk(error.to_string())))?.display().to_string();
    Ok(vec![shared, Mount { container_path: CONFIG_IN_CONTAINER.to_owned(), host_path, read_only: true }])
}

/// Returns the pod's folder, which appears whole or not at all.
fn make(options: &Options, request: &ShareRequest) -> Result<PathBuf, ShareProblem> {
    let on_chip = existing(options).into_iter().filter(|folder| folder.chip == request.chip);
    let used: BTreeSet<_> = on_chip.map(|folder| folder.slot).collect();
    let slot = (0..=u32::MAX).find(|slot| !used.contains(slot)).unwrap_or_default();
    let job = options.on_node(PARENT).join(format!("{}.{}", request.job.namespace(), request.job.name()));
    let folder = job.join(format!("{}_{slot}", request.chip));

    let failed = |path: &Path, error| ShareProblem::Disk(format!("{}: {error}", path.display()));
    touch(&request.shared_file).map_err(|error| failed(&request.shared_file, error))?;
    let draft = options.on_node(PARENT).join(DRAFT);
    let made = write_draft(&draft, request, slot).and_then(|()| {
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
