//! Asks `hccn_tool` about RoCE links. A link that was down before the driver started raises no code.

use std::{
    collections::BTreeMap,
    io::Read,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use crate::hardware::PhysicalId;

const TOOL: &str = "usr/local/Ascend/driver/tools/hccn_tool";
const DEADLINE: Duration = Duration::from_secs(5);
const RUNS_MAX: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Up,
    Down,
    Unknown,
}

/// Runs `hccn_tool` in the background, and never waits for it.
pub struct LinkTool {
    path: PathBuf,
    running: BTreeMap<PhysicalId, (Child, Instant)>,
    /// Runs that were killed, but may be stuck in the driver. No second run is started for their chips.
    dying: BTreeMap<PhysicalId, Child>,
    answers: Vec<(PhysicalId, Answer)>,
}

impl LinkTool {
    pub fn new(root: &Path) -> Self {
        Self { path: root.join(TOOL), running: BTreeMap::new(), dying: BTreeMap::new(), answers: Vec::new() }
    }

    pub fn is_busy(&self) -> bool {
        !self.running.is_empty() || !self.answers.is_empty()
    }

    /// Starts a run. Returns false if the caller must try again later.
    pub fn ask(&mut self, chip: PhysicalId) -> bool {
        if self.running.len() >= RUNS_MAX || self.running.contains_key(&chip) {
            return false;
        }
        match (!self.dying.contains_key(&chip)).then(|| self.start(chip)).flatten() {
            Some(child) => drop(self.running.insert(chip, (child, Instant::now()))),
            None => self.answers.push((chip, Answer::Unknown)),
        }
        true
    }

    pub fn take_answers(&mut self) -> Vec<(PhysicalId, Answer)> {
        self.dying.retain(|_, child| matches!(child.try_wait(), Ok(None)));
        for (chip, (mut child, started)) in std::mem::take(&mut self.running) {
            match child.try_wait() {
                Ok(None) if started.elapsed() < DEADLINE => drop(self.running.insert(chip, (child, started))),
                Ok(Some(status)) => {
                    let answer = status.success().then(|| answer_of(&mut child)).flatten();
                    self.answers.push((chip, answer.unwrap_or(Answer::Unknown)));
                }
                Ok(None) | Err(_) => {
                    child.kill().ok();
                    self.dying.insert(chip, child);
                    self.answers.push((chip, Answer::Unknown));
                }
            }
        }
        std::mem::take(&mut self.answers)
    }

    fn start(&self, chip: PhysicalId) -> Option<Child> {
        let mut command = Command::new(&self.path);
        command.args(["-i", &chip.to_string(), "-link", "-g"]);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()
    }
}

impl Drop for LinkTool {
    fn drop(&mut self) {
        for (child, _) in self.running.values_mut() {
            child.kill().ok();
        }
    }
}

fn answer_of(child: &mut Child) -> Option<Answer> {
    let mut output = child.stdout.take()?;
    // A process that the tool left behind may still hold the pipe open.
    rustix::io::ioctl_fionbio(&output, true).ok()?;
    let mut buffer = [0; 256];
    let length = output.read(&mut buffer).ok()?;
    match str::from_utf8(&buffer[..length]).ok()?.split_whitespace().collect::<Vec<_>>()[..] {
        [_, _, "UP"] => Some(Answer::Up),
        [_, _, "DOWN"] => Some(Answer::Down),
        _ => None,
    }
}
