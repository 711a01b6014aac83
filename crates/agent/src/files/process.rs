//! What `/proc` says of a process.

use std::{
    fs,
    io::{self, ErrorKind},
    path::Path,
};

use chipmedic_core::JobName;

/// The kernel gives its first PID namespace this fixed number.
const HOST_PID_NAMESPACE: &str = "pid:[4026531836]";
const SLUID_LENGTH: usize = 14;

/// What a process's cgroup says of its Slurm job.
pub struct SlurmCgroup {
    /// The job's id or, by default from Slurm 26.05 on, its SLUID.
    pub job: String,
    /// Only cgroup v1 has it.
    pub uid: Option<u32>,
}

/// `root` stands for `/`.
pub fn is_in_host_pid_namespace(root: &Path) -> io::Result<bool> {
    Ok(fs::read_link(root.join("proc/self/ns/pid"))?.as_os_str() == HOST_PID_NAMESPACE)
}

/// Slurm puts a job's steps below `uid_N/job_N` in cgroup v1, and below `job_N` or the SLUID in v2.
pub fn slurm_cgroup(folder: &Path) -> Option<SlurmCgroup> {
    let cgroups = fs::read(folder.join("cgroup")).ok()?;
    String::from_utf8_lossy(&cgroups).lines().find_map(|line| {
        let mut above = line.split_once("/step_")?.0.rsplit('/');
        let name = above.next()?;
        let is_sluid = name.len() == SLUID_LENGTH
            && name
                .strip_prefix('s')
                .is_some_and(|it| it.bytes().all(|it| it.is_ascii_digit() || it.is_ascii_uppercase()));
        let job = if is_sluid {
            name.to_owned()
        } else {
            name.strip_prefix("job_")?.parse::<u32>().ok()?.to_string()
        };
        Some(SlurmCgroup { job, uid: above.next().and_then(|it| it.strip_prefix("uid_")?.parse().ok()) })
    })
}

/// The UIDs of the pods that a process is in (several only in nested clusters). None if it has ended.
pub fn pods(folder: &Path) -> Option<Vec<String>> {
    match fs::read(folder.join("cgroup")) {
        Ok(cgroups) => Some(pod_uids(&String::from_utf8_lossy(&cgroups))),
        Err(cause) => (!has_gone(&cause)).then(Vec::new),
    }
}

/// Whether a process would survive the pods that `is_leaving` names. `root` stands for `/`.
pub fn outlasts(root: &Path, pid: i32, is_leaving: impl Fn(&str) -> bool) -> bool {
    pods(&root.join(format!("proc/{pid}"))).is_some_and(|uids| !uids.iter().any(|uid| is_leaving(uid)))
}

/// A name that all processes of one job share on this node. None if the process's cgroups do not tell.
pub fn job(folder: &Path) -> Option<JobName> {
    job_in(&String::from_utf8_lossy(&fs::read(folder.join("cgroup")).ok()?)).map(JobName::new)
}

/// The pod, else the Slurm job, which has a cgroup for each step and task, else the cgroups themselves.
fn job_in(cgroups: &str) -> Option<String> {
    let of_slurm = || cgroups.lines().find_map(|line| Some(line.split_once("/step_")?.0));
    let own = cgroups.lines().any(|line| !line.ends_with(":/")).then_some(cgroups);
    pod_uids(cgroups).pop().or_else(|| of_slurm().or(own).map(str::to_owned))
}

pub fn has_gone(error: &io::Error) -> bool {
    error.kind() == ErrorKind::NotFound
        || error.raw_os_error() == Some(rustix::io::Errno::SRCH.raw_os_error())
}

/// The kubelet names a pod's cgroup `podUID`, with underscores for dashes under systemd.
fn pod_uids(cgroups: &str) -> Vec<String> {
    let uids = cgroups
        .split("pod")
        .skip(1)
        .filter_map(|rest| rest.split(|c: char| !c.is_ascii_hexdigit() && !"-_".contains(c)).next());
    uids.filter(|uid| [32, 36].contains(&uid.len())).map(|uid| uid.replace('_', "-")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pods_containers_and_a_slurm_jobs_tasks_are_one_job() {
        let pod = |uid: &str, container| format!("0::/kubepods/pod{}/{container}\n", uid.repeat(32));
        let slurm = |job, task| format!("0::/slurmstepd.scope/job_{job}/step_0/user/task_{task}\n");
        let unit = |name| format!("1:cpu:/\n0::/system.slice/{name}.service\n");
        for [one, same, other] in [
            [pod("a", 1), pod("a", 2), pod("b", 1)],
            [slurm(1, 0), slurm(1, 1), slurm(2, 0)],
            [unit("a"), unit("a"), unit("b")],
        ] {
            assert!(job_in(&one) == job_in(&same) && job_in(&one) != job_in(&other), "{one}");
        }
        assert_eq!([job_in(""), job_in("0::/\n")], [None, None]);
    }

    #[test]
    fn a_pod_is_found_under_each_cgroup_driver_and_from_within_a_cgroup_namespace() {
        let uid = "0b3510b0-b46e-e1da-3170-17a6205738d1";
        let escaped = uid.replace('-', "_");
        for cgroups in [
            format!("0::/kubepods/burstable/pod{uid}/5ed34fe5\n"),
            format!("0::/../../pod{uid}/5ed34fe5\n"),
            format!("0::/kubepods.slice/kubepods-pod{escaped}.slice/cri-containerd-5ed3.scope\n"),
            format!("4:cpu:/system.slice/containerd.service/kubepods-pod{escaped}.slice:cri-containerd:5e\n"),
        ] {
            assert_eq!(pod_uids(&cgroups), [uid], "{cgroups}");
        }
        let podman = format!("0::/machine.slice/libpod-{}.scope", "a".repeat(64));
        for cgroups in ["0::/system.slice/nvidia-dcgm.service", "0::/kubepods", "", &podman] {
            assert_eq!(pod_uids(cgroups), [""; 0], "{cgroups}");
        }
    }
}
