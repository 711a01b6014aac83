//! `pause` and `resume`.

use std::{path::Path, time::Duration};

use chipmedic_agent::{
    control::{Client, Request, maintenance},
    terminal::screen,
    view::EventView,
};
use chipmedic_core::human_duration;
use chipmedic_kubernetes::node::orders::Verb;

use super::{events, fleet::remote::Remote};

#[derive(clap::Args)]
pub struct PauseArgs {
    /// Resume by itself after this long, at most 7d
    #[arg(long = "for", value_name = "TIME", default_value = "2h", value_parser = length)]
    length: Duration,

    /// Why, for `status`, `fleet` and the history
    #[arg(long, value_name = "TEXT", default_value = "no reason given")]
    reason: String,

    #[command(flatten)]
    remote: Remote,
}

fn length(text: &str) -> Result<Duration, String> {
    maintenance::check_length(human_duration::parse(text)?)
}

pub fn pause(PauseArgs { length, reason, remote }: PauseArgs, state_dir: &Path) -> anyhow::Result<()> {
    let caused = match remote.order(Verb::Pause { seconds: length.as_secs() }, "", &reason)? {
        Some(answer) => answer.caused,
        None => Client::ask(state_dir, &Request::Pause { length, reason })?.events()?,
    };
    print(&caused, Some("The agent has let go of the driver."))
}

pub fn resume(remote: &Remote, state_dir: &Path) -> anyhow::Result<()> {
    let caused = match remote.order(Verb::Resume, "", "")? {
        Some(answer) => answer.caused,
        None => Client::ask(state_dir, &Request::Resume)?.events()?,
    };
    print(&caused, caused.is_empty().then_some("The node is not paused."))
}

fn print(caused: &[EventView], remark: Option<&str>) -> anyhow::Result<()> {
    Ok(screen::print(|out| {
        events::print(out, caused)?;
        remark.map_or(Ok(()), |remark| writeln!(out, "{remark}"))
    })?)
}
