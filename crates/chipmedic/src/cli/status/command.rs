//! The flags of `status`, and its one request.

use std::time::Duration;

use chipmedic_agent::{
    control::{Client, Request},
    terminal::screen,
};

#[derive(clap::Args)]
pub struct Args {
    /// Go on, and show each change as it happens, also across restarts of the agent
    #[arg(long, short)]
    watch: bool,

    /// Print one JSON object; with --watch, one for each change
    #[arg(long)]
    json: bool,
}

/// `ask` reaches the agent. A watch calls it again after `retry_after` while the agent is away.
pub fn main(
    args: &Args,
    ask: impl Fn(&Request) -> anyhow::Result<Client> + Send + 'static,
    retry_after: Duration,
) -> anyhow::Result<()> {
    if args.watch {
        return super::watch::main(move || ask(&Request::Watch), retry_after, args.json);
    }
    let status = ask(&Request::Status)?.status()?;
    Ok(screen::print_or_json(args.json, &status, |out| super::print(out, &status, jiff::Timestamp::now()))?)
}
