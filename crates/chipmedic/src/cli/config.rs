//! `config check` and `config show`.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use chipmedic_agent::{
    Host,
    config::Mode,
    terminal::paint::{GOOD, WARN},
    usage,
};
use chipmedic_core::printable;
use serde_json::json;

use super::{Place, plan};
use crate::{
    backends,
    config::{Effective, Loaded},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Say whether `run` would accept the configuration here; it needs no hardware
    #[command(after_help = "Example:\n  chipmedic config check --config new.toml --mode recover")]
    Check(Args),
    /// Print the configuration with every default, as TOML that loads again
    #[command(after_help = "Example:\n  chipmedic config show --json | jq .recovery")]
    Show(Args),
}

#[derive(clap::Args)]
pub struct Args {
    /// TOML configuration [default: /etc/chipmedic/config.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// The mode that `run` is given, which wins over the file's
    #[arg(long, value_enum, ignore_case = true)]
    mode: Option<Mode>,

    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn main(command: &Command, place: &Place) -> anyhow::Result<()> {
    let (Command::Check(args) | Command::Show(args)) = command;
    let path = place.config_file(args.config.as_deref());
    let loaded = Loaded::read(path).map_err(usage);
    let warnings = loaded.as_ref().map(|it| it.warnings.clone()).unwrap_or_default();
    let file = path.map(|path| printable(&path.to_string_lossy()));
    let mut out = anstream::stdout().lock();

    if let Command::Show(_) = command {
        let loaded = loaded?;
        let effective = Effective::of(&loaded, loaded.mode(args.mode));
        let text = if args.json { effective.to_json()?.to_string() } else { effective.to_toml() };
        warn(&warnings)?;
        return Ok(writeln!(out, "{text}")?);
    }
    let verdict = loaded.and_then(|loaded| check(loaded, args.mode));
    if args.json {
        let error = verdict.as_ref().err().map(ToString::to_string);
        writeln!(
            out,
            "{}",
            json!({"file": file, "valid": error.is_none(), "error": error, "warnings": warnings})
        )?;
        return verdict.map(drop);
    }
    warn(&warnings)?;
    let mode = verdict?.as_str();
    Ok(match file {
        Some(file) => writeln!(out, "{file} is {GOOD}valid{GOOD:#} for the mode {mode}."),
        None => writeln!(out, "There is no configuration file, so the defaults apply in the mode {mode}."),
    }?)
}

fn warn(warnings: &[String]) -> io::Result<()> {
    warnings.iter().try_for_each(|warning| writeln!(anstream::stderr(), "{WARN}warning:{WARN:#} {warning}"))
}

/// The node is taken to have just the hardware that the file has sections for.
fn check(loaded: Loaded, flag: Option<Mode>) -> anyhow::Result<Mode> {
    let (mode, Loaded { config, catalog, .. }) = (loaded.checked_mode(flag).map_err(usage)?, loaded);
    if let Some(cause) = backends::need_for_api(&config).filter(|_| !chipmedic_kubernetes::is_configured()) {
        return Err(usage(config.error(cause)));
    }
    let present: Vec<_> = backends::all().iter().filter(|it| it.is_configured(&config)).collect();
    let mut spec = plan::empty(Host::real(), PathBuf::new(), String::new(), mode, catalog);
    plan::integrations(&config, &present, false, &mut spec)
        .map(|_| mode)
        .map_err(|cause| usage(config.error(cause)))
}
