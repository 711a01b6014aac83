//! The flags of `status`, and its one request.

use std::path::Path;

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

pub fn main(args: &Args, state_dir: &Path) -> anyhow::Result<()> {
    if args.watch {
        return super::watch::main(state_dir, args.json);
    }
    let status = Client::ask(state_dir, &Request::Status)?.status()?;
    Ok(screen::print_or_json(args.json, &status, |out| super::print(out, &status, jiff::Timestamp::now()))?)
}
