//! `isolate`, `release` and `reset`, which answer with the events that they caused.

use std::{io::Write, path::Path};

use super::events;
use crate::{
    control::{Client, Request, Verb},
    paint::DIM,
};

#[derive(clap::Args)]
pub struct Args {
    /// Its short name, UUID or PCI address
    device: String,

    /// Why, for the history
    #[arg(long, value_name = "TEXT", default_value = "no reason given")]
    reason: String,
}

pub fn main(verb: Verb, Args { device, reason }: Args, state_dir: &Path) -> anyhow::Result<()> {
    let caused = Client::ask(state_dir, &Request::order(verb, device.clone(), reason))?.events()?;
    let mut out = anstream::stdout().lock();
    events::print(&mut out, &caused)?;
    match verb {
        Verb::Isolate if caused.is_empty() => writeln!(out, "{device} is isolated already.")?,
        Verb::Reset => writeln!(
            out,
            "{DIM}Its group is reset as soon as no job or process uses it. `chipmedic explain {device}` says what \
             that waits on, and `chipmedic release {device}` calls it off.{DIM:#}"
        )?,
        Verb::Isolate | Verb::Release => {}
    }
    Ok(())
}
