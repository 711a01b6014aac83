//! `isolate`, `release` and `reset`, which answer with the events that they caused.

use std::{io::Write, path::Path};

use chipmedic_kubernetes::node::orders;

use super::{
    events,
    fleet::remote::{self, Answer},
};
use crate::{
    config::Mode,
    control::{Client, Request, Verb},
    paint::{DIM, WARN},
    screen,
};

#[derive(clap::Args)]
pub struct Order {
    /// Its short name, UUID or PCI address
    device: String,

    /// Why, for the history
    #[arg(long, value_name = "TEXT", default_value = "no reason given")]
    reason: String,
}

/// An order that may be for another node.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    order: Order,
    #[command(flatten)]
    remote: remote::Remote,
}

pub fn main(verb: Verb, Args { order, remote }: Args, state_dir: &Path) -> anyhow::Result<()> {
    let answer = match verb {
        Verb::Isolate => remote.order(orders::Verb::Isolate, &order.device, &order.reason)?,
        Verb::Release => remote.order(orders::Verb::Release, &order.device, &order.reason)?,
        Verb::Reset => None,
    };
    match answer {
        Some(answer) => print(verb, &order.device, &answer),
        None => here(verb, order, state_dir),
    }
}

pub fn here(verb: Verb, Order { device, reason }: Order, state_dir: &Path) -> anyhow::Result<()> {
    let caused = Client::ask(state_dir, &Request::order(verb, device.clone(), reason))?.events()?;
    print(verb, &device, &Answer { caused, mode: None })
}

fn print(verb: Verb, device: &str, Answer { caused, mode }: &Answer) -> anyhow::Result<()> {
    let mut out = anstream::stdout().lock();
    screen::print(|out| events::print(out, caused))?;
    match verb {
        Verb::Isolate if caused.is_empty() => writeln!(out, "{device} is isolated already.")?,
        Verb::Reset => writeln!(
            out,
            "{DIM}Its group is reset as soon as no job or process uses it. `chipmedic explain {device}` says what \
             that waits on, and `chipmedic release {device}` calls it off.{DIM:#}"
        )?,
        Verb::Isolate | Verb::Release => {}
    }
    if matches!((verb, mode), (Verb::Isolate, Some(Mode::Observe))) {
        writeln!(out, "{WARN}The node is in observe mode, so pods can still be given {device}.{WARN:#}")?;
    }
    Ok(())
}
