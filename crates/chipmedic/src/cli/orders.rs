//! `isolate`, `release` and `reset`, which answer with the events that they caused.

use std::{io::Write, path::Path};

use chipmedic_agent::{
    config::Mode,
    control::{Client, Request},
    engine::Verb,
    terminal::{paint::WARN, screen},
};
use chipmedic_kubernetes::node::orders;

use super::{
    events, explain,
    fleet::remote::{self, Answer},
};

#[derive(clap::Args)]
pub struct Args {
    /// Its short name, UUID or PCI address
    device: String,

    /// Why, for the history
    #[arg(long, value_name = "TEXT", default_value = "no reason given")]
    reason: String,

    #[command(flatten)]
    remote: remote::Remote,
}

pub fn main(verb: Verb, Args { device, reason, remote }: Args, state_dir: &Path) -> anyhow::Result<()> {
    let remote_verb = match verb {
        Verb::Isolate => orders::Verb::Isolate,
        Verb::Release => orders::Verb::Release,
        Verb::Reset => orders::Verb::Reset,
    };
    if let Some(answer) = remote.order(remote_verb, &device, &reason)? {
        return print(verb, &device, &answer);
    }
    let caused = Client::ask(state_dir, &Request::order(verb, device.clone(), reason))?.events()?;
    print(verb, &device, &Answer { caused, mode: None })?;
    // The order stands even if this fails, as it does for a device that the release has forgotten.
    match Client::ask(state_dir, &Request::Explain { device }).and_then(Client::device) {
        Ok(now) if !now.device.schedulable => Ok(screen::print(|out| explain::print_prospects(out, &now))?),
        _ => Ok(()),
    }
}

fn print(verb: Verb, device: &str, Answer { caused, mode }: &Answer) -> anyhow::Result<()> {
    let mut out = anstream::stdout().lock();
    screen::print(|out| events::print(out, caused))?;
    if matches!(verb, Verb::Isolate) && caused.is_empty() {
        writeln!(out, "{device} is isolated already.")?;
    }
    if matches!(verb, Verb::Reset) && caused.is_empty() {
        writeln!(out, "A reset of {device} is asked for already.")?;
    }
    if matches!((verb, mode), (Verb::Isolate, Some(Mode::Observe))) {
        writeln!(out, "{WARN}The node is in observe mode, so pods can still be given {device}.{WARN:#}")?;
    }
    Ok(())
}
