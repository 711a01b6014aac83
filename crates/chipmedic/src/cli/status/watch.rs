//! `status --watch`: one screen that is kept current or, for a program or a log, each change in turn.

use std::{
    io::{self, Write},
    sync::mpsc::{self, RecvTimeoutError, SyncSender},
    thread,
    time::Duration,
};

use anstream::{AutoStream, ColorChoice};
use chipmedic_agent::{
    control::{Away, Client},
    environment::Variable,
    terminal::{
        paint::{DIM, WARN},
        screen::{self, Size},
    },
    view::Status,
};
use jiff::Timestamp;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// Redrawing keeps the ages current, and follows a change of the terminal's size.
const REDRAW_EVERY: Duration = Duration::from_secs(1);

const HOME: &str = "\x1b[H";
const ERASE_SCREEN: &str = "\x1b[2J";
const ERASE_LINE: &str = "\x1b[2K";
const ERASE_BELOW: &str = "\x1b[J";
const WITHOUT_WRAPPING: (&str, &str) = ("\x1b[?7l", "\x1b[?7h");

type Sighting = Result<Status, Away>;

pub fn main(
    connect: impl Fn() -> anyhow::Result<Client> + Send + 'static,
    retry_after: Duration,
    json: bool,
) -> anyhow::Result<()> {
    let (sender, sightings) = mpsc::sync_channel(0);
    thread::Builder::new().name("watch".to_owned()).spawn(move || follow(connect, retry_after, &sender))?;
    let can_redraw = !json && Variable::Term.get().is_none_or(|term| term != "dumb");
    let mut latest: Option<Sighting> = None;
    while !reader_has_left() {
        match sightings.recv_timeout(REDRAW_EVERY) {
            Ok(sighting) => {
                let sighting = sighting?;
                if screen::size().is_none() || !can_redraw {
                    append(&sighting, latest.as_ref(), json)?;
                } else if latest.is_none() {
                    write!(io::stdout(), "{ERASE_SCREEN}")?;
                }
                latest = Some(sighting);
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
        if let Some((sighting, size)) = latest.as_ref().zip(screen::size()).filter(|_| can_redraw) {
            redraw(sighting, size)?;
        }
    }
    Ok(())
}

/// Relays each status and reconnects. It sends an error only if waiting would not cure it.
fn follow(
    connect: impl Fn() -> anyhow::Result<Client>,
    retry_after: Duration,
    sender: &SyncSender<anyhow::Result<Sighting>>,
) {
    let relay = || -> anyhow::Result<()> {
        let mut client = connect()?;
        while sender.send(Ok(Ok(client.status()?))).is_ok() {}
        Ok(())
    };
    while let Err(error) = relay() {
        if sender.send(error.downcast().map(Err)).is_err() {
            return;
        }
        thread::sleep(retry_after);
    }
}

/// Whether the reader of our pipe has left. On a quiet node the next write might be days away.
fn reader_has_left() -> bool {
    let out = io::stdout();
    let mut polled = [PollFd::new(&out, PollFlags::empty())];
    poll(&mut polled, Some(&Timespec::default())).is_ok_and(|_| !polled[0].revents().is_empty())
}

fn append(sighting: &Sighting, before: Option<&Sighting>, json: bool) -> io::Result<()> {
    let now = Timestamp::now();
    match (sighting, before) {
        (Err(_), Some(Err(_))) => Ok(()),
        (Err(away), _) => writeln!(io::stderr(), "{now:.0} waiting: {away}"),
        (Ok(status), Some(Ok(before))) if !status.differs_from(before) => Ok(()),
        (Ok(status), _) => screen::print_or_json(json, status, |out| {
            writeln!(out, "{DIM}--- {now:.0}{DIM:#}")?;
            super::print(out, status, now)?;
            writeln!(out)
        }),
    }
}

/// Draws one frame. No terminal mode stays changed after it, so any signal may end the command.
fn redraw(sighting: &Sighting, size: Size) -> io::Result<()> {
    let now = Timestamp::now();
    let mut lines = screen::folded(size.columns, |out| match sighting {
        Ok(status) => super::print(out, status, now),
        // The last status is not shown, since it might be taken for the current one.
        Err(away) => writeln!(out, "{WARN}Waiting:{WARN:#} {away}"),
    })?;
    let hidden = lines.split_off(lines.len().min(size.rows.saturating_sub(2).max(1)));
    let more = if hidden.is_empty() { String::new() } else { format!("{} more lines; ", hidden.len()) };
    lines.push(format!("{DIM:#}{DIM}{more}{now:.0}; Ctrl-C ends{DIM:#}"));

    let has_colours = AutoStream::choice(&io::stdout()) != ColorChoice::Never;
    let line = |line: String| match has_colours {
        true => format!("{ERASE_LINE}{line}\n"),
        false => format!("{ERASE_LINE}{}\n", anstream::adapter::strip_str(&line)),
    };
    let (lines, (begin, end)) = (lines.into_iter().map(line).collect::<String>(), WITHOUT_WRAPPING);
    // One write: `Stdout` would send all up to the last newline first.
    let frame = format!("{begin}{HOME}{}{end}{ERASE_BELOW}\n", lines.trim_end_matches('\n'));
    io::stdout().write_all(frame.as_bytes())
}
