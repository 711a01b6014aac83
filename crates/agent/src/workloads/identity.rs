//! Whose a process is: a pod's, a Slurm job's, or only its user's.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::Read,
    iter::successors,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use chipmedic_core::{Workload, printable, shortened};
use jiff::Timestamp;
use rustix::time::{ClockId, clock_gettime};

use crate::files::process;

/// `/proc` counts in these on every architecture that we run on.
const TICK: Duration = Duration::from_millis(10);
const ANCESTORS_MAX: usize = 16;
const ENVIRONMENT_BYTES_MAX: u64 = 1 << 20;
const NAME_BYTES_MAX: usize = 128;
/// The kernel's name for a process is cut to this length.
const KERNEL_NAME_BYTES: usize = 15;
/// Our children are started as `/proc/self/exe`.
const OWN_NAMES: [&str; 2] = ["chipmedic", "exe"];
const ANSWER_WITHIN: Duration = Duration::from_secs(2);
const HUNG_THREADS_MAX: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    pub workload: Workload,
    /// The UIDs of the pods that it is in.
    pub pods: Vec<String>,
}

pub struct Identifier {
    /// What stands for `/`.
    root: PathBuf,
    daemons: Vec<&'static str>,
    users: BTreeMap<u32, String>,
    /// Each thread of `unless_it_hangs` has a clone.
    threads: Arc<()>,
}

impl Identifier {
    pub fn new(root: PathBuf, daemons: Vec<&'static str>) -> Self {
        Self { root, daemons, users: BTreeMap::new(), threads: Arc::default() }
    }

    fn folder(&self, pid: i32) -> PathBuf {
        self.root.join(format!("proc/{pid}"))
    }

    /// Drivers give the host's process ids, which mean other processes in another namespace.
    pub fn sees_host(&self) -> bool {
        process::is_in_host_pid_namespace(&self.root).unwrap_or(true)
    }

    pub fn exists(&self, pid: i32) -> bool {
        self.folder(pid).exists()
    }

    /// The time from the boot to the process's start, which tells it from others that have had its id.
    pub fn birth(&self, pid: i32) -> Option<Duration> {
        let ticks: u64 = stat_field(&self.folder(pid), 22)?.parse().ok()?;
        Some(
            TICK.saturating_mul(u32::try_from(ticks % 100).ok()?)
                .saturating_add(Duration::from_secs(ticks / 100)),
        )
    }

    /// Whether the program runs no job. The name may have been cut by the kernel.
    pub fn is_daemon(&self, name: &str) -> bool {
        let is_it = |it: &&str| *it == name || (name.len() == KERNEL_NAME_BYTES && it.starts_with(name));
        self.daemons.iter().chain(&OWN_NAMES).any(is_it)
    }

    /// None for a process that has ended, a thread of the kernel, a vendor's daemon, and what we have started.
    pub fn identify(&mut self, pid: i32) -> Option<Identity> {
        let folder = self.folder(pid);
        let program = fs::read_link(folder.join("exe")).ok()?;
        let name = name(program.file_name()?.to_string_lossy().trim_end_matches(" (deleted)"));
        let mut ancestors = successors(Some(pid), |it| stat_field(&self.folder(*it), 4)?.parse().ok());
        let agent = i32::try_from(std::process::id()).ok();
        if self.is_daemon(&name) || ancestors.by_ref().take(ANCESTORS_MAX).any(|it| Some(it) == agent) {
            return None;
        }
        let (pods, cgroup) = (process::pods(&folder).unwrap_or_default(), process::slurm_cgroup(&folder));
        let (named, uid) = cgroup.map_or((None, None), |it| (Some(it.job), it.uid));
        let job = match named {
            Some(job) if is_number(&job) => Some(job),
            // The environment is the job's own word, so it counts only where the cgroup has no job id.
            None if !pods.is_empty() => None,
            sluid => self.job_in_environment(&folder).or(sluid),
        };
        let user = uid.or_else(|| real_uid(&folder)).map(|uid| self.user(uid));
        let workload = match job {
            Some(job) => Workload::Slurm { job, user },
            None => Workload::Process { pid, name, user },
        };
        Some(Identity { workload, pods })
    }

    fn job_in_environment(&self, folder: &Path) -> Option<String> {
        let path = folder.join("environ");
        self.unless_it_hangs(move || {
            let mut bytes = Vec::new();
            File::open(path).ok()?.take(ENVIRONMENT_BYTES_MAX).read_to_end(&mut bytes).ok()?;
            let id = bytes.split(|it| *it == 0).find_map(|it| it.strip_prefix(b"SLURM_JOB_ID="))?;
            Some(str::from_utf8(id).ok()?.parse::<u32>().ok()?.to_string())
        })
    }

    /// The user's name, else the number. `getent` also knows the users of a directory service.
    fn user(&mut self, uid: u32) -> String {
        if let Some(known) = self.users.get(&uid) {
            return known.clone();
        }
        let found = self.unless_it_hangs(move || {
            let mut getent = Command::new("getent");
            let entry = getent.args(["passwd", &uid.to_string()]).stdin(Stdio::null()).output().ok()?.stdout;
            Some(name(String::from_utf8_lossy(&entry).split_once(':')?.0))
        });
        self.users.entry(uid).or_insert(found.unwrap_or_else(|| uid.to_string())).clone()
    }

    /// A process that is stuck in a driver may keep its memory locked, and a directory service may be away.
    fn unless_it_hangs(&self, work: impl FnOnce() -> Option<String> + Send + 'static) -> Option<String> {
        if Arc::strong_count(&self.threads) > HUNG_THREADS_MAX {
            return None;
        }
        let ((sender, answer), counted) = (mpsc::channel(), self.threads.clone());
        let run = move || {
            let _counted = counted;
            sender.send(work())
        };
        thread::Builder::new().spawn(run).ok()?;
        answer.recv_timeout(ANSWER_WITHIN).ok()?
    }
}

/// When a process started, given its `birth`.
pub fn start_time(birth: Duration) -> Timestamp {
    let (uptime, now) =
        (Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default(), Timestamp::now());
    now.checked_sub(uptime.saturating_sub(birth)).unwrap_or(now)
}

pub fn name(text: &str) -> String {
    shortened(&printable(text), NAME_BYTES_MAX)
}

fn is_number(text: &str) -> bool {
    text.parse::<u32>().is_ok()
}

/// Fields are numbered as in proc(5). The second is the process's name, which may hold anything.
fn stat_field(folder: &Path, number: usize) -> Option<String> {
    let stat = fs::read(folder.join("stat")).ok()?;
    Some(String::from_utf8_lossy(&stat).rsplit_once(") ")?.1.split(' ').nth(number - 3)?.to_owned())
}

fn real_uid(folder: &Path) -> Option<u32> {
    let status = fs::read(folder.join("status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|it| it.strip_prefix("Uid:"))?.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    const POD: &str = "0::/kubepods/pod0b3510b0-b46e-e1da-3170-17a6205738d1/5ed3";

    fn identify(program: &str, parent: u32, cgroup: &str, environment: &str) -> Option<String> {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("proc/7");
        fs::create_dir_all(&folder).unwrap();
        symlink(Path::new("/usr/bin").join(program), folder.join("exe")).unwrap();
        let (stat, status) = (format!("7 (a) S 1) S {parent} 7"), "Name:\tUid: 5\nUid:\t0\t9\t9\t9\n");
        for (file, text) in
            [("stat", &*stat), ("status", status), ("cgroup", cgroup), ("environ", environment)]
        {
            fs::write(folder.join(file), text).unwrap();
        }
        let found = Identifier::new(root.path().into(), vec!["exporter"]).identify(7);
        found.map(|it| it.workload.to_string())
    }

    #[test]
    fn a_slurm_job_is_known_by_its_cgroup_and_only_then_by_its_environment() {
        let (sluid, says_9) =
            ("0::/slurmstepd.scope/sEKNKTV3WPV500/step_0/user/task_0", "A=1\0SLURM_JOB_ID=9\0");
        for (cgroup, environment, expected) in [
            ("0::/\n6:freezer:/slurm_n/uid_4000000000/job_1/step_batch", says_9, "Slurm job 1 of 4000000000"),
            ("0::/system.slice/slurmstepd.scope/job_2/step_0/user/task_0", says_9, "Slurm job 2 of root"),
            (sluid, says_9, "Slurm job 9 of root"),
            (sluid, "SLURM_JOB_ID=9; reboot", "Slurm job sEKNKTV3WPV500 of root"),
            ("0::/system.slice/slurmd.service", says_9, "Slurm job 9 of root"),
            ("0::/user.slice/job_x/step_0", "MY_SLURM_JOB_ID=9", "process 7 (python3) of root"),
            (POD, says_9, "process 7 (python3) of root"),
        ] {
            assert_eq!(identify("python3", 1, cgroup, environment).unwrap(), expected, "{cgroup}");
        }
    }

    #[test]
    fn a_daemon_and_what_the_agent_has_started_are_no_jobs() {
        assert_eq!(identify("exporter", 1, "", ""), None);
        assert_eq!(identify("burn", std::process::id(), "", ""), None);
        assert_eq!(identify("a\x1b[2J", 1, "", "").unwrap(), "process 7 (a [2J) of root");
    }

    #[test]
    fn a_real_process_started_when_it_was_spawned() {
        let before = Timestamp::now() - 2 * TICK;
        let mut child = Command::new("true").spawn().unwrap();
        let birth = Identifier::new("/".into(), Vec::new()).birth(child.id().try_into().unwrap());
        child.wait().unwrap();
        assert!((before..=Timestamp::now()).contains(&start_time(birth.unwrap())));
    }
}
