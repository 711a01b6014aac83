//! The program that resets GPUs. NVML has no call for it.

use std::{
    io,
    os::unix::process::CommandExt,
    process::{Child, Command, ExitStatus, Stdio},
    sync::mpsc,
    thread,
    time::Duration,
};

use chipmedic_agent::files::{Output, program};
use chipmedic_core::printable;
use rustix::process::{Pid, Signal, kill_process_group};
use serde::{Deserialize, Serialize};

const TRIAL_WITHIN: Duration = Duration::from_secs(10);
const PLACEHOLDER: &str = "{uuids}";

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

    /// Runs `program` with the arguments in `first`, followed by those of `nvidia-smi`'s reset.
    pub fn like_nvidia_smi(program: &str, first: &[&str]) -> Self {
        let arguments = first.iter().chain(&["--gpu-reset", "-i", PLACEHOLDER]);
        Self { program: program.to_owned(), arguments: arguments.map(ToString::to_string).collect() }
    }

    /// Resets nothing: only `nvidia-smi` is run, and only for its help.
    pub fn check(&self) -> Result<Trial, String> {
        let words: Vec<&str> =
            [&self.program].into_iter().chain(&self.arguments).map(String::as_str).collect();
        let file = program::find(&self.program)
            .ok_or_else(|| format!("the reset command {} is not found", self.program))?;
        let outcome = match leads_to_nvidia_smi(&words) {
            Some(length) => {
                let arguments = words[1..length].iter().chain(&["--help"]).map(ToString::to_string);
                self.execute(arguments, Some(TRIAL_WITHIN)).map(|()| Trial::Ran)
            }
            None => match program::lacks(&file, &self.arguments) {
                Some(path) => Err(format!("{} needs {}, which is not there", self.program, printable(&path))),
                None => Ok(Trial::Found),
            },
        };
        outcome.map_err(|cause| format!("the reset command cannot run: {cause}"))
    }

    /// Resets these GPUs. The command runs to its end even if this process dies.
    pub(super) fn run(&self, uuids: &[&str]) -> Result<(), String> {
        // The driver's text must not become an option, a second GPU, or code for an operator's shell.
        let is_uuid = |text: &str| {
            text.starts_with("GPU-") && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        };
        if let Some(odd) = uuids.iter().find(|text| !is_uuid(text)) {
            return Err(format!("the driver gives {odd:?} as a GPU's UUID, so no command is run for it"));
        }
        let uuids = uuids.join(",");
        self.execute(self.arguments.iter().map(|word| word.replace(PLACEHOLDER, &uuids)), None)
    }

    fn execute(
        &self,
        arguments: impl Iterator<Item = String>,
        limit: Option<Duration>,
    ) -> Result<(), String> {
        let program = &self.program;
        let run = || -> io::Result<_> {
            let (output, file) = Output::capture()?;
            let mut child = Command::new(program)
                .args(arguments)
                .stdin(Stdio::null())
                .stdout(file.try_clone()?)
                .stderr(file)
                .process_group(0)
                .spawn()?;
            let status = match limit {
                Some(limit) => wait_within(child, limit)?,
                None => child.wait()?,
            };
            Ok((status, printable(&output.text())))
        };
        let (status, said) = run().map_err(|cause| format!("cannot run {program}: {cause}"))?;
        if status.success() {
            return Ok(());
        }
        Err(format!("{program} ended with {status}{}{said}", if said.is_empty() { "" } else { ": " }))
    }
}

fn wait_within(mut child: Child, limit: Duration) -> io::Result<ExitStatus> {
    let (group, (sender, status)) = (Pid::from_child(&child), mpsc::channel());
    thread::Builder::new().spawn(move || sender.send(child.wait()))?;
    status.recv_timeout(limit).unwrap_or_else(|_| {
        let _ = kill_process_group(group, Signal::KILL);
        Err(io::Error::other(format!("it did not end within {}s", limit.as_secs())))
    })
}

/// How far a reset command could be checked without resetting anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trial {
    /// `nvidia-smi` starts.
    Ran,
    /// The operator's own program exists. It is not run, since it might reset whatever it is given.
    Found,
}

/// How many words, from the first, are `nvidia-smi` and wrappers that only start the next program.
/// None if any word before it could be something else.
fn leads_to_nvidia_smi(words: &[&str]) -> Option<usize> {
    let mut wrapper = "";
    for (place, word) in words.iter().enumerate() {
        let (name, previous) = (word.rsplit('/').next()?, place.checked_sub(1).map(|it| words[it]));
        let is_argument = match wrapper {
            // The new root, whatever its name.
            "chroot" => {
                previous.is_some_and(|it| it.rsplit('/').next() == Some("chroot")) && word.starts_with('/')
            }
            "env" => word.contains('=') && !word.starts_with('-'),
            "nsenter" | "sudo" | "timeout" => word.starts_with(|c: char| c == '-' || c.is_ascii_digit()),
            _ => false,
        };
        match name {
            _ if is_argument => {}
            "nvidia-smi" => return Some(place + 1),
            "chroot" | "env" | "nsenter" | "sudo" | "timeout" => wrapper = name,
            _ => return None,
        }
    }
    None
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

    #[test]
    fn only_nvidia_smi_behind_known_wrappers_is_tried() {
        let tried = |command: &str| leads_to_nvidia_smi(&command.split(' ').collect::<Vec<_>>());
        assert_eq!(tried("/usr/bin/nvidia-smi -r -i {uuids}"), Some(1));
        assert_eq!(tried("chroot /run/nvidia/driver nvidia-smi -r"), Some(3));
        assert_eq!(tried("sudo -n nsenter -t 1 -m -- env A=b timeout 60 nvidia-smi -r"), Some(12));
        for own in [
            "/opt/reset.sh nvidia-smi",
            "sh -c reset-all nvidia-smi",
            "sudo /opt/reset nvidia-smi",
            "chroot /host /opt/reset nvidia-smi",
            "env -Sreset-all nvidia-smi",
            "chroot /nvidia-smi",
        ] {
            assert_eq!(tried(own), None, "{own}");
        }
    }
}
