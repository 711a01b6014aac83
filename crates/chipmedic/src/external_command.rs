//! A command from the configuration. No shell ever sees it.

use std::{
    io::{Read, Seek, SeekFrom},
    process::Stdio,
    time::Duration,
};

use chipmedic_core::printable;
use rustix::{
    fs::{MemfdFlags, memfd_create},
    process::{Pid, Signal, kill_process_group},
};
use serde::{Deserialize, Deserializer, de::Error};
use tokio::{process::Command, time::timeout};

/// How much of the end of its error output a failure quotes.
const QUOTED_BYTES: u16 = 300;

#[derive(Clone, Debug)]
pub struct CommandLine {
    pub program: String,
    pub arguments: Vec<String>,
}

impl<'de> Deserialize<'de> for CommandLine {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = toml::Value::deserialize(deserializer)?;
        let mut words = value.try_into::<Vec<String>>().unwrap_or_default().into_iter();
        let program = words.next().filter(|program| !program.trim().is_empty());
        let command = program.map(|program| Self { program, arguments: words.collect() });
        command.ok_or_else(|| {
            D::Error::custom(r#"this must be a list of words, such as ["program", "argument"]"#)
        })
    }
}

pub enum Failure {
    Refused(String),
    /// It was killed, so nobody knows how far it got.
    CutShort(String),
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (Failure::Refused(cause) | Failure::CutShort(cause)) = self;
        f.write_str(cause)
    }
}

impl CommandLine {
    pub async fn run(
        &self,
        facts: &[(&str, String)],
        input: Stdio,
        deadline: Duration,
    ) -> Result<(), Failure> {
        let program = &self.program;
        let cannot_run = |cause: std::io::Error| Failure::Refused(format!("cannot run {program}: {cause}"));
        // With a pipe, a daemon that it leaves behind would hold us up, or die writing to it.
        let errors = memfd_create("errors", MemfdFlags::CLOEXEC).map_err(|cause| cannot_run(cause.into()))?;
        let mut errors = std::fs::File::from(errors);
        let mut child = Command::new(program)
            .args(&self.arguments)
            .envs(facts.iter().map(|(name, value)| (name, value)))
            .stdin(input)
            .stdout(Stdio::null())
            .stderr(errors.try_clone().map_err(cannot_run)?)
            .process_group(0)
            .spawn()
            .map_err(cannot_run)?;
        let group = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let Ok(status) = timeout(deadline, child.wait()).await else {
            group.map(|group| kill_process_group(group, Signal::KILL));
            return Err(Failure::CutShort(format!("{program} did not end within {}s", deadline.as_secs())));
        };
        let status = status.map_err(cannot_run)?;
        if status.success() {
            return Ok(());
        }
        let mut tail = Vec::new();
        let _ =
            errors.seek(SeekFrom::End(-i64::from(QUOTED_BYTES))).or_else(|_| errors.seek(SeekFrom::Start(0)));
        let _ = errors.take(QUOTED_BYTES.into()).read_to_end(&mut tail);
        let said = printable(String::from_utf8_lossy(&tail).trim());
        let cause = format!("{program} ended with {status}{}{said}", if said.is_empty() { "" } else { ": " });
        Err(if status.code().is_some() { Failure::Refused(cause) } else { Failure::CutShort(cause) })
    }
}
