//! `events`: prints the agent's history, and can follow it.

use std::{
    io::{self, Write},
    path::Path,
};

use chipmedic_agent::{
    control::Request,
    terminal::{
        paint::{self, BAD, BOLD, Cell, DIM, GOOD, PLAIN, WARN},
        screen,
    },
    view::{EventKind, EventView, TestOutcome},
};

use super::fleet::remote::Remote;

#[derive(clap::Args)]
pub struct Args {
    /// Show at most this many past events [default: 1000, or all with --since]
    #[arg(long, short = 'n', value_name = "N")]
    last: Option<usize>,

    /// Only those since then: a time ago such as 30d, or a day such as 2027-03-01
    #[arg(long, value_name = "TIME", value_parser = super::since::parse)]
    since: Option<jiff::Timestamp>,

    /// Go on, and show new events as they happen
    #[arg(long, short)]
    follow: bool,

    /// Print one JSON object for each event
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    remote: Remote,
}

pub fn main(args: &Args, state_dir: &Path) -> anyhow::Result<()> {
    let last = args.last.unwrap_or(if args.since.is_some() { usize::MAX } else { 1000 });
    let mut client = args.remote.ask(state_dir, &Request::Events { last, follow: args.follow })?;
    let mut out = anstream::stdout().lock();
    loop {
        let mut events = client.events()?;
        events.retain(|event| Some(event.time) >= args.since);
        if args.json {
            events.iter().try_for_each(|event| writeln!(out, "{}", serde_json::to_string(event)?))?;
        } else if events.is_empty() && !args.follow {
            writeln!(out, "Nothing has happened.")?;
        } else {
            screen::print(|out| print(out, &events))?;
        }
        if !args.follow {
            return Ok(());
        }
    }
}

/// Columns have a least width, so that the batches of `--follow` line up too.
pub fn print(out: &mut dyn Write, events: &[EventView]) -> io::Result<()> {
    let row = |event: &EventView| -> Vec<Cell> {
        let style = match (event.event, event.level) {
            (EventKind::Raised | EventKind::Regraded, Some(level)) => paint::level(level),
            (EventKind::Ended | EventKind::Seeing | EventKind::Recovered, _) => GOOD,
            (
                EventKind::Blind
                | EventKind::Gap
                | EventKind::Paused
                | EventKind::Recovering
                | EventKind::Evicting
                | EventKind::Rebooting
                | EventKind::Reset,
                _,
            ) => WARN,
            (EventKind::Failed, _) => BAD,
            (EventKind::Tested, _) => match event.test.as_ref().map(|it| it.outcome) {
                Some(TestOutcome::Passed) => GOOD,
                Some(TestOutcome::Failed) => BAD,
                _ => WARN,
            },
            _ => PLAIN,
        };
        vec![
            (DIM, format!("{:.0}", event.time)),
            (BOLD, format!("{:10}", event.subject())),
            (style, format!("{:10}", event.verb())),
            (style, format!("{:16}", event.grade().unwrap_or_default())),
            (PLAIN, event.message.clone()),
        ]
    };
    paint::table(out, &events.iter().map(row).collect::<Vec<_>>())
}
