//! The GPUs' device files, and a `/proc` that shows who has them open.

use std::{
    collections::BTreeMap,
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use super::module;
use crate::{
    error::{AtPath, Error},
    node::{Event, FIRST_PID, Node, hardware_log, write_process_stat},
    state::nvidia::Device,
};

/// Each GPU has a range of process ids of its own.
const PIDS_PER_GPU: u32 = 10_000;
const PROCESSES_MAX: u32 = 500;
/// The program that jobs run. Its processes get no pod's cgroup, since the simulator does not know their pods.
const JOB: &str = "python3";
/// The clients that run in pods of the GPU Operator. Any other client is a systemd service.
const IN_PODS: [&str; 5] =
    ["nvidia-device-plugin", "nv-hostengine", "dcgm-exporter", "gpu-feature-discovery", "gpu-kubelet-plugin"];

/// A real process's locks on every GPU's device file. The kernel releases them however the process ends.
pub struct OpenDeviceFiles {
    _files: Vec<File>,
}

fn device_file(node: &Node, gpu: &Device) -> PathBuf {
    node.root_dir().join(format!("dev/nvidia{}", gpu.minor()))
}

pub fn create(node: &Node, devices: &[Device], driver_version: &str) -> Result<(), Error> {
    let root = node.root_dir();
    let build = || -> io::Result<()> {
        fs::create_dir_all(root.join("dev"))?;
        module::write_sysfs(node, driver_version)?;
        super::toolkit::install(&root)?;
        fs::create_dir_all(root.join("proc/self/ns"))?;
        symlink("pid:[4026531836]", root.join("proc/self/ns/pid"))?;
        devices.iter().filter(|it| it.is_gpu()).try_for_each(|gpu| fs::write(device_file(node, gpu), ""))
    };
    build().at(&root)
}

/// Opens the device files, and shows this process in the node's `/proc`. Like NVML, it loads a missing module.
pub fn open_files(node: &Node, devices: &[Device]) -> Result<OpenDeviceFiles, Error> {
    let proc = node.root_dir().join("proc");
    let open = || -> io::Result<OpenDeviceFiles> {
        for entry in fs::read_dir(&proc)?.flatten().filter(|entry| !entry.path().exists()) {
            fs::remove_file(entry.path()).ok();
        }
        let pid = std::process::id().to_string();
        symlink(Path::new("/proc").join(&pid), proc.join(&pid)).ok();
        let open = |gpu: &Device| {
            let file = File::open(device_file(node, gpu))?;
            file.lock_shared().map(|()| file)
        };
        Ok(OpenDeviceFiles {
            _files: devices.iter().filter(|it| it.is_gpu()).map(open).collect::<io::Result<_>>()?,
        })
    };
    let open_files = open().at(&proc)?;
    module::load(node)?;
    hardware_log::record(node, Event::DriverOpened).map(|()| open_files)
}

pub fn is_held_open(node: &Node, gpu: &Device) -> bool {
    File::open(device_file(node, gpu))
        .is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
}

fn cgroup(name: &str, pid: u32) -> String {
    if IN_PODS.contains(&name) {
        format!("0::/kubepods/besteffort/pod00000000-0000-4000-8000-{pid:012}/{pid:064}\n")
    } else {
        format!("0::/system.slice/{name}.service\n")
    }
}

/// Makes the entries of the simulated processes match the state. The caller holds the node's lock.
pub fn refresh(node: &Node, devices: &[Device]) -> Result<(), Error> {
    let mut wanted = BTreeMap::new();
    for (slot, gpu) in devices.iter().enumerate().filter(|(_, it)| it.is_gpu()) {
        let driver = &gpu.driver;
        let on_instances = driver.mig_devices().flat_map(|it| job_pids(slot, Some(it.place), it.processes));
        let jobs = job_pids(slot, None, gpu.processes).chain(on_instances).map(|pid| (pid, JOB));
        let clients = driver.clients.iter().enumerate();
        let clients =
            clients.filter_map(|(index, name)| Some((client_pid(slot, Some(index)), name.as_deref()?)));
        let daemon = driver.is_persistent.then(|| (client_pid(slot, None), "nvidia-persistenced"));
        wanted.extend(jobs.chain(clients).chain(daemon).map(|(pid, name)| (pid, (name, gpu))));
    }
    let (proc, staged) = (node.root_dir().join("proc"), node.root_dir().join("staged-process"));
    let apply = || -> io::Result<()> {
        fs::create_dir_all(&proc)?;
        for entry in fs::read_dir(&proc)?.flatten() {
            let pid = entry.file_name().to_str().and_then(|name| name.parse().ok());
            if pid.is_some_and(|pid: u32| pid >= FIRST_PID && wanted.remove(&pid).is_none()) {
                fs::rename(entry.path(), &staged)?;
                fs::remove_dir_all(&staged)?;
            }
        }
        for (pid, (name, gpu)) in wanted {
            fs::remove_dir_all(&staged).ok();
            fs::create_dir_all(staged.join("fd"))?;
            symlink(Path::new("/usr/bin").join(name), staged.join("exe"))?;
            symlink(device_file(node, gpu), staged.join("fd/3"))?;
            write_process_stat(&staged, pid)?;
            if name != JOB {
                fs::write(staged.join("cgroup"), cgroup(name, pid))?;
            }
            fs::rename(&staged, proc.join(pid.to_string()))?;
        }
        for (slot, gpu) in devices.iter().enumerate() {
            let Some(job) = gpu.job.id else { continue };
            for pid in job_pids(slot, None, gpu.processes) {
                let cgroup = format!("0::/system.slice/slurmstepd.scope/job_{job}/step_0/user/task_{pid}\n");
                fs::write(&staged, cgroup)?;
                fs::rename(&staged, proc.join(format!("{pid}/cgroup")))?;
            }
        }
        Ok(())
    };
    apply().at(&proc)
}

/// The ids of `count` job processes on a GPU, or on its MIG device at `place`.
pub fn job_pids(slot: usize, place: Option<u32>, count: u32) -> impl Iterator<Item = u32> {
    let list = place.map_or(0, |place| place + 1);
    let first = FIRST_PID + to_u32(slot) * PIDS_PER_GPU + list * PROCESSES_MAX;
    first..first + count.min(PROCESSES_MAX)
}

/// The id of the client at this index of the GPU's list or, with `None`, of the persistence daemon.
fn client_pid(slot: usize, index: Option<usize>) -> u32 {
    FIRST_PID + to_u32(slot) * PIDS_PER_GPU + PIDS_PER_GPU / 2 + index.map_or(0, |index| to_u32(index) + 1)
}

fn to_u32(number: usize) -> u32 {
    u16::try_from(number).unwrap_or(0).into()
}
