//! Runs another program that must never be left running: not past its deadline, a stop, or the agent's death.
//!
//! A worker stands between the agent and the program. It ends the program and all that it started when its
//! socket closes, which is how both a stop and the agent's death reach it.

use std::{
    any::type_name,
    collections::{HashSet, VecDeque},
    fs,
    io::{self, Read},
    os::unix::process::{CommandExt, ExitStatusExt},
    path::PathBuf,
    process::{Command, ExitStatus, Stdio},
    time::{Duration, Instant},
};

use chipmedic_core::{printable, shortened};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::{self, Pid, Signal, WaitId, WaitIdOptions, WaitOptions},
};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    time::timeout,
};

use super::{Request, spawn};
use crate::{
    Host,
    config::values::written,
    files::{Output, command::CommandLine},
};

/// From SIGTERM to SIGKILL. A vendor's diagnostic takes up to 25 s to stop the work that it gave to a daemon.
const GRACE: Duration = Duration::from_secs(30);
/// A simulated node's time may run faster, but programs do not.
const GRACE_REAL_MIN: Duration = Duration::from_secs(3);
const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
/// Bytes kept at the end of the standard output. No pipe holds more, so one read empties it.
const KEPT_BYTES: usize = 1 << 20;
const QUOTED_BYTES: usize = 600;

#[derive(Serialize, Deserialize)]
pub struct RunCommand {
    program: String,
    arguments: Vec<String>,
    variables: Vec<(String, String)>,
    /// In the node's time.
    deadline: Duration,
    folder: Option<PathBuf>,
}

/// A program that has exited by itself. All that it started is gone too.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Exited {
    pub code: i32,
    /// As it was printed, so not yet `printable`.
    pub stdout: String,
    pub stderr: String,
}

impl Exited {
    pub fn last_line(&self) -> &str {
        self.stdout.trim_end().rsplit('\n').next().unwrap_or_default()
    }

    /// The exit code and the program's last words, to follow its name in a message.
    pub fn summary(&self) -> String {
        let lines = self.stdout.lines().filter(|line| !line.trim().is_empty());
        let mut said: Vec<&str> = lines.rev().take(3).collect();
        said.reverse();
        let said = quoted(&format!("{} {}", quoted(&said.join(" ")), self.stderr));
        format!("exited with {}{}{said}", self.code, if said.is_empty() { "" } else { ": " })
    }
}

/// Another program's text, as a short part of one line.
pub fn quoted(text: &str) -> String {
    shortened(&printable(text).split_whitespace().collect::<Vec<_>>().join(" "), QUOTED_BYTES)
}

impl RunCommand {
    pub fn new(command: CommandLine, variables: Vec<(String, String)>, deadline: Duration) -> Self {
        Self { program: command.program, arguments: command.arguments, variables, deadline, folder: None }
    }

    pub fn in_folder(self, folder: PathBuf) -> Self {
        Self { folder: Some(folder), ..self }
    }

    /// Returns once the program's processes are gone. The error is to follow the program's name in a message.
    pub async fn call(&self, host: &Host, stop: impl Future<Output = ()>) -> Result<Exited, String> {
        let started = spawn("worker", type_name::<Self>(), self, host, false).await;
        let (mut worker, stream) = started.map_err(|cause| format!("could not be started: {cause}"))?;
        let (reader, mut writer) = stream.into_split();
        let mut lines = BufReader::new(reader).lines();
        let patience = host.clock.real(self.deadline).saturating_add(3 * GRACE);
        let answer = tokio::select! {
            answer = timeout(patience, lines.next_line()) => answer,
            () = stop => {
                let _ = writer.shutdown().await;
                timeout(3 * GRACE, lines.next_line()).await
            }
        };
        let _ = worker.start_kill();
        let _ = timeout(GRACE, worker.wait()).await;
        let reply = answer.ok().and_then(|line| serde_json::from_str(&line.ok()??).ok());
        reply.unwrap_or_else(|| Err("was cut short, with the process that watched it".to_owned()))
    }

    fn watch(&self, host: &Host) -> io::Result<Result<Exited, String>> {
        // The program's orphans become this process's children, so that it can wait for them.
        process::set_child_subreaper(Some(process::getpid()))?;
        process::set_parent_process_death_signal(None)?;
        let (errors, stderr) = Output::capture()?;
        let (pipe, stdout) = io::pipe()?;
        rustix::io::ioctl_fionbio(&pipe, true)?;
        self.folder.iter().try_for_each(std::env::set_current_dir)?;
        let child = Command::new(&self.program)
            .args(&self.arguments)
            .envs(self.variables.iter().cloned())
            .stdin(Stdio::null())
            // This process keeps a writer, or a program that closes its output would make `poll` spin.
            .stdout(stdout.try_clone()?)
            .stderr(stderr)
            .process_group(0)
            .spawn()?;
        let mut family =
            Family { leader: Pid::from_child(&child), status: None, pipe, kept: VecDeque::new() };

        let (start, agent) = (Instant::now(), io::stdin());
        let mut cut_short = None;
        while family.is_alive() && family.status.is_none() && cut_short.is_none() {
            if poll(&mut [PollFd::new(&agent, PollFlags::IN)], Some(&Timespec::default())) == Ok(1) {
                cut_short = Some("was stopped".to_owned());
            } else if start.elapsed() > host.clock.real(self.deadline) {
                cut_short = Some(format!("did not end within {}", written(self.deadline)));
            }
            family.read();
        }
        let grace = host.clock.real(GRACE).max(GRACE_REAL_MIN);
        if ![Signal::TERM, Signal::KILL].into_iter().any(|signal| family.ends_by(signal, grace)) {
            return Ok(Err(format!(
                "was killed, but process {} or one that it started is stuck in the kernel",
                family.leader
            )));
        }
        family.read();
        let stdout = String::from_utf8_lossy(family.kept.make_contiguous()).into_owned();
        Ok(match (cut_short, family.status.map(|status| (status, status.code()))) {
            (Some(cause), _) => Err(cause),
            (None, Some((_, Some(code)))) => Ok(Exited { code, stdout, stderr: errors.text() }),
            (None, Some((status, None))) => Err(format!("ended with {status}")),
            (None, None) => Err("ended in an unknown way".to_owned()),
        })
    }
}

impl Request for RunCommand {
    type Reply = Result<Exited, String>;

    fn serve(self, host: &Host) -> Self::Reply {
        self.watch(host).unwrap_or_else(|cause| Err(format!("could not be started: {cause}")))
    }

    fn may_outlive_agent(&self) -> bool {
        true
    }
}

/// The program, and all that it has started.
struct Family {
    leader: Pid,
    status: Option<ExitStatus>,
    pipe: io::PipeReader,
    kept: VecDeque<u8>,
}

impl Family {
    /// Reaps those that have ended.
    fn is_alive(&mut self) -> bool {
        loop {
            match process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.leader => {
                    self.status = Some(ExitStatus::from_raw(status.as_raw()));
                }
                Ok(Some(_)) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }

    /// Waits for output, for one tick at most.
    fn read(&mut self) {
        let _ = poll(&mut [PollFd::new(&self.pipe, PollFlags::IN)], Some(&TICK));
        let mut bytes = Vec::new();
        // An empty pipe gives an error, after all that it held.
        let _ = (&self.pipe).take(KEPT_BYTES as u64).read_to_end(&mut bytes);
        self.kept.extend(bytes);
        self.kept.drain(..self.kept.len().saturating_sub(KEPT_BYTES));
    }

    /// The process groups of this process's children. A script's `timeout` starts a group of its own.
    fn groups(&self) -> Vec<Pid> {
        let threads = fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
        let listed: String =
            threads.filter_map(|it| fs::read_to_string(it.path().join("children")).ok()).collect();
        let children = listed.split_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok()?));
        let groups = children.filter_map(|child| process::getpgid(Some(child)).ok()).chain([self.leader]);
        // While a group has a child that is not reaped, its id cannot pass to a stranger.
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        groups.filter(|group| process::waitid(WaitId::Pgid(Some(*group)), peek).is_ok()).collect()
    }

    fn ends_by(&mut self, signal: Signal, within: Duration) -> bool {
        let (start, mut signalled) = (Instant::now(), HashSet::new());
        while self.is_alive() && start.elapsed() < within {
            for group in self.groups().into_iter().filter(|group| signalled.insert(*group)) {
                let _ = process::kill_process_group(group, signal);
            }
            self.read();
        }
        !self.is_alive()
    }
}
