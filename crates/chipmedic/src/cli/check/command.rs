//! The flags of `check`, and how it gets a status within its time limit.

use std::{
    io::{self, ErrorKind},
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    process::ExitCode,
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use anyhow::anyhow;
use chipmedic_agent::{
    config::Mode,
    control::{Client, Request, with_socket_path},
    run::{Until, look},
    sources::kernel_log,
    store::Store,
    terminal::screen,
    usage,
    view::Status,
};

use super::verdict::{Basis, Report};
use crate::{
    cli::{Place, plan},
    config::Loaded,
};

/// The part of `--timeout` that is kept for reporting an unfinished reading.
const RESERVE: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    /// TOML configuration, if no agent runs [default: /etc/chipmedic/config.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Answer within this time; some faults must last 20s to count
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = time_limit)]
    timeout: Duration,

    /// For node-problem-detector: one line, and exit with 0 (usable), 1 (faulty) or 2 (unknown)
    #[arg(long, conflicts_with = "json")]
    npd: bool,

    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

fn time_limit(text: &str) -> Result<Duration, &'static str> {
    let time = text.parse().map(Duration::from_secs).or_else(|_| chipmedic_core::human_duration::parse(text));
    time.ok().filter(|it| (1..=3600).contains(&it.as_secs())).ok_or("it must be between 1s and 1h")
}

pub fn main(args: &Args, place: &Place) -> ExitCode {
    let place = Place { state_dir: Some(place.agent_dir()), sim: place.sim.clone() };
    let (config, deadline) = (args.config.clone(), Instant::now() + args.timeout - RESERVE);
    // Whatever hangs, the caller gets its answer in time.
    let (sender, answer) = mpsc::channel();
    let started = thread::Builder::new().spawn(move || _ = sender.send(judge(config, &place, deadline)));
    let too_late = |_| anyhow!("no answer within {}", humantime::format_duration(args.timeout));
    let outcome =
        started.map_err(Into::into).and_then(|_| answer.recv_timeout(args.timeout).map_err(too_late)?);
    let report = outcome.unwrap_or_else(|cause| Report::of_failure(&format!("{cause:#}")));

    let text = if args.npd { report.summary.clone() } else { report.for_nagios() };
    // The exit code counts, whether or not anybody reads this.
    let _ = screen::print_or_json(args.json, &report, |out| writeln!(out, "{text}"));
    if args.npd { report.verdict.npd_code() } else { report.verdict.nagios_code() }.into()
}

/// The running agent's status. None if no agent runs in the folder.
pub fn ask_agent(state_dir: &Path) -> anyhow::Result<Option<Status>> {
    let is_absent =
        |cause: io::Error| matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused);
    if with_socket_path(state_dir, UnixStream::connect).is_err_and(is_absent) {
        return Ok(None);
    }
    // Only the engine answers this request, so it shows that the engine runs and the status is current.
    Client::ask(state_dir, &Request::Events { last: 0, follow: false })?.events()?;
    Client::ask(state_dir, &Request::Status)?.status().map(Some)
}

fn judge(config: Option<PathBuf>, place: &Place, deadline: Instant) -> anyhow::Result<Report> {
    if let Some(status) = ask_agent(&place.agent_dir())? {
        return Ok(Report::of(&status, Basis::Agent));
    }
    let loaded = Loaded::read(place.config_file(config.as_deref())).map_err(usage)?;
    // The sections need not agree with this mode, since no output is started.
    let mut spec = plan::for_run(place, loaded, Mode::Observe, false, Store::read)?;
    let store = Store::read(&spec.state_dir, &spec.documents)?;
    let look = look(&mut spec, store, Until::Judged, deadline)?;
    let has_wrapped = spec.kernel_log.as_deref().is_some_and(kernel_log::has_wrapped);
    Ok(Report::of(&look.status, if has_wrapped { Basis::IncompleteLog } else { Basis::OwnLook }))
}
