//! `incidents`: one row for each time that a device was withdrawn or degraded.

use std::{
    io::{self, Write},
    path::Path,
    time::Duration,
};

use chipmedic_agent::{
    control::Request,
    terminal::{
        paint::{self, BAD, BOLD, Cell, DIM, PLAIN, WARN},
        screen,
    },
    view::{IncidentOutcome, IncidentView, fitting, roughly},
};
use chipmedic_core::{IncidentKind, printable};
use jiff::Timestamp;

use super::{fleet::remote::Remote, since};

/// The JSON has every workload.
const WORKLOADS_BYTES_MAX: usize = 200;

#[derive(clap::Args)]
pub struct Args {
    /// Only this board's: its short name, UUID, serial number or PCI address
    device: Option<String>,

    /// Only those that were open since then: a time ago such as 30d, or a day such as 2027-03-01
    #[arg(long, value_name = "TIME", value_parser = since::parse)]
    since: Option<Timestamp>,

    /// Print one JSON object for each incident
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    remote: Remote,
}

pub fn main(Args { device, since, json, remote }: Args, state_dir: &Path) -> anyhow::Result<()> {
    let whose = if device.is_some() { " of this board" } else { "" };
    let incidents = remote.ask(state_dir, &Request::Incidents { since, device })?.incidents()?;
    let mut out = anstream::stdout().lock();
    if json {
        incidents.iter().try_for_each(|it| writeln!(out, "{}", serde_json::to_string(it)?))?;
    } else if incidents.is_empty() {
        writeln!(
            out,
            "No incident{whose}{}.",
            since.map(|it| format!(" since {it:.0}")).unwrap_or_default()
        )?;
    } else {
        screen::print(|out| print(out, &incidents))?;
    }
    Ok(())
}

pub fn print(out: &mut dyn Write, incidents: &[IncidentView]) -> io::Result<()> {
    let head = ["ID", "BEGAN", "DEVICE", "CAUSE", "OUT", "OUTCOME", "ON THE DEVICE"];
    let head: Vec<Cell> = head.into_iter().map(|it| (DIM, it.to_owned())).collect();
    paint::table(out, &Vec::from_iter([head].into_iter().chain(incidents.iter().map(row))))
}

fn row(it: &IncidentView) -> Vec<Cell> {
    let times = if it.count > 1 { format!(" x{}", it.count) } else { String::new() };
    let out = match it.kind {
        IncidentKind::Degraded => "-".to_owned(),
        IncidentKind::Fault | IncidentKind::Order => roughly(Duration::from_secs(it.out_of_service_seconds)),
    };
    let style = match it.outcome {
        IncidentOutcome::NeedsPerson => BAD,
        IncidentOutcome::Open => WARN,
        _ => PLAIN,
    };
    let test = it.test.as_ref().map(|it| format!(", test {}", it.outcome.in_words())).unwrap_or_default();
    let workloads: Vec<String> = it.workloads.iter().map(ToString::to_string).collect();
    vec![
        (PLAIN, it.id.to_string()),
        (DIM, format!("{:.0}", it.began)),
        (BOLD, printable(it.subject())),
        (paint::level(it.level), format!("{} ({}){times}", it.code, it.level)),
        (PLAIN, out),
        (style, format!("{}{test}", it.outcome.in_words())),
        (
            PLAIN,
            if workloads.is_empty() {
                "-".to_owned()
            } else {
                fitting(&workloads, ", ", WORKLOADS_BYTES_MAX)
            },
        ),
    ]
}
