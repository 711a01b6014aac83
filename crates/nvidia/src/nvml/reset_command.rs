//! The program that resets GPUs. NVML has no call for it.

use std::{
    env,
    fs::File,
    io::{self, Read, Seek},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::Path,
    process::{Command, Stdio},
};

use chipmedic_core::printable;
use rustix::fs::{MemfdFlags, memfd_create};
use serde::{Deserialize, Serialize};

const PLACEHOLDER: &str = "{uuids}";
/// `nvidia-smi` gives its reason first, and advice after it.
const QUOTED_BYTES: u64 = 400;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ResetCommand {
    program: String,
    arguments: Vec<String>,
}

impl Default for ResetCommand {
    fn default() -> Self {
        Self::like_nvidia_smi("nvidia-smi", &[])
    }
}

impl ResetCommand {
    pub fn new(program: String, arguments: Vec<String>) -> Result<Self, String> {
        if arguments.iter().any(|word| word.contains(PLACEHOLDER)) {
            return Ok(Self { program, arguments });
        }
        Err(format!("an argument must hold {PLACEHOLDER}, or the command cannot know which GPUs to reset"))
    }

    /// `nvidia-smi`'s arguments follow the first ones.
    pub fn like_nvidia_smi(program: &str, first: &[&str]) -> Self {
        let arguments = first.iter().chain(&["--gpu-reset", "-i", PLACEHOLDER]);
        Self { program: program.to_owned(), arguments: arguments.map(ToString::to_string).collect() }
    }

    pub fn check(&self) -> Result<(), String> {
        let runs = |path: &Path| {
            path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
        };
        let is_there = if self.program.contains('/') {
            runs(self.program.as_ref())
        } else {
            let folders = env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
            env::split_paths(&folders).any(|folder| runs(&folder.join(&self.program)))
        };
        if is_there { Ok(()) } else { Err(format!("the reset command {} is not found", self.program)) }
    }

    /// It goes on to its end whatever becomes of this process.
    pub(super) fn run(&self, uuids: &[&str]) -> Result<(), String> {
        // The driver's text must not become an option, a second GPU, or code for an operator's shell.
        let is_uuid = |text: &str| {
            text.starts_with("GPU-") && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        };
        if let Some(odd) = uuids.iter().find(|text| !is_uuid(text)) {
            return Err(format!("the driver gives {odd:?} as a GPU's UUID, so no command is run for it"));
        }
        let (program, uuids) = (&self.program, uuids.join(","));
        let run = || -> io::Result<_> {
            // It would die writing to a pipe whose reader has been killed.
            let mut output = File::from(memfd_create("reset", MemfdFlags::CLOEXEC)?);
            let status = Command::new(program)
                .args(self.arguments.iter().map(|word| word.replace(PLACEHOLDER, &uuids)))
                .stdin(Stdio::null())
                .stdout(output.try_clone()?)
                .stderr(output.try_clone()?)
                .process_group(0)
                .status()?;
            let mut said = Vec::new();
            let _ = output.rewind().and_then(|()| output.take(QUOTED_BYTES).read_to_end(&mut said));
            Ok((status, said))
        };
        let (status, said) = run().map_err(|cause| format!("cannot run {program}: {cause}"))?;
        if status.success() {
            return Ok(());
        }
        let said =
            printable(&String::from_utf8_lossy(&said).split_whitespace().collect::<Vec<_>>().join(" "));
        Err(format!("{program} ended with {status}{}{said}", if said.is_empty() { "" } else { ": " }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_uuids_reach_the_command() {
        let command = ResetCommand::like_nvidia_smi("true", &[]);
        assert_eq!(command.run(&["GPU-6018366c-f658", "GPU-0b"]), Ok(()));
        for odd in ["", "0", "--help", "GPU-a,1", "GPU-a; reboot"] {
            assert!(command.run(&["GPU-0b", odd]).unwrap_err().contains("no command is run"), "{odd}");
        }
    }
}
