//! `explain`: why a device is in its state and what comes next, or what a code means.

use std::{
    io::{self, Write},
    path::Path,
};

use chipmedic_core::{Code, DeviceState, JobEffect, Repair};
use jiff::Timestamp;

use super::{events, status, usage};
use crate::{
    control::{Client, Request},
    paint::{self, BOLD, DIM},
    view::{self, CodeExplanation, DeviceExplanation, roughly},
};

#[derive(clap::Args)]
pub struct Args {
    /// A device's short name, UUID or PCI address, or a fault code such as xid:79
    #[arg(value_name = "DEVICE|CODE")]
    subject: String,

    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn main(args: &Args, state_dir: &Path) -> anyhow::Result<()> {
    let mut out = anstream::stdout().lock();
    let Ok(code) = args.subject.parse::<Code>() else {
        let explanation =
            Client::ask(state_dir, &Request::Explain { device: args.subject.clone() })?.device()?;
        return Ok(match args.json {
            true => writeln!(out, "{}", serde_json::to_string(&explanation)?),
            false => print_device(&mut out, &explanation),
        }?);
    };
    // A running agent has the operator's grades too.
    let explanation = match Client::ask(state_dir, &Request::Grade { code: code.clone() }) {
        Ok(client) => client.code()?,
        Err(_) => CodeExplanation::of(&code, &crate::catalog()?).map_err(usage)?,
    };
    Ok(match args.json {
        true => writeln!(out, "{}", serde_json::to_string(&explanation)?),
        false => print_code(&mut out, &explanation),
    }?)
}

fn line(out: &mut dyn Write, label: &str, text: &str) -> io::Result<()> {
    writeln!(out, "  {DIM}{label:11}{DIM:#} {text}")
}

pub fn print_device(out: &mut dyn Write, explanation: &DeviceExplanation) -> io::Result<()> {
    let DeviceExplanation { device, next, advice, events } = explanation;
    let style = status::style(device.state);
    writeln!(out, "{BOLD}{}{BOLD:#} is {style}{}{style:#}", device.name, device.state)?;
    if let Some(on) = &device.waiting_on {
        line(out, "waiting on", on)?;
    }
    line(out, "next", next)?;
    line(out, "to do", advice)?;
    if !device.reset_group.is_empty() {
        line(out, "reset group", &view::list(&device.reset_group))?;
    }
    if device.reset_attempts > 0 || device.state == DeviceState::Isolated {
        line(out, "resets", &format!("{} count against its budget", device.reset_attempts))?;
    }
    for fault in &device.faults {
        status::print_fault(out, &device.name, fault, Timestamp::now())?;
    }
    if !events.is_empty() {
        writeln!(out)?;
    }
    events::print(out, events)
}

fn print_code(out: &mut dyn Write, it: &CodeExplanation) -> io::Result<()> {
    let (style, effects) = (paint::level(it.level), it.level.effects());
    writeln!(out, "{style}{} ({}){style:#}  {}", it.code, it.level, it.meaning)?;
    if it.ignored {
        return line(out, "ignored", "it is never a fault");
    }
    if !it.in_catalog {
        line(out, "note", "the catalog lacks this code, so it has the grade of all such codes")?;
    }
    line(out, "new work", if it.schedulable { "goes on" } else { "is kept off the device" })?;
    if !it.schedulable {
        let job = match effects.job {
            JobEffect::GoesOn => "goes on",
            JobEffect::RepeatsRequest => "repeats its request",
            JobEffect::Restarts => "restarts",
            JobEffect::Stops => "stops",
        };
        let repair = match effects.repair {
            Repair::None => "a person",
            Repair::Wait => "wait, then a reset if it has not cleared",
            Repair::ResetWhenIdle => "a reset, once the job has ended",
            Repair::Reset => "a reset",
            Repair::Reboot => "a reboot",
        };
        line(out, "running job", job)?;
        line(out, "repair", repair)?;
    }
    line(out, "ends", &status::ending(it.ends, "DEVICE"))?;
    if let Some(rule) = &it.lasting {
        line(out, "if it lasts", &format!("{} after {}", rule.level, roughly(rule.time())))?;
    }
    if let Some(rule) = &it.repeating {
        let times = rule.times.unwrap_or_default();
        line(out, "if repeated", &format!("{} at {times} times in {}", rule.level, roughly(rule.time())))?;
    }
    Ok(())
}
