//! `config check` and `config show`.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use chipmedic_core::{RecoveryPolicy, printable};
use serde_json::json;

use super::{
    Place,
    surroundings::{self, Situation},
    usage,
};
use crate::{
    config::{Config, Effective, Mode},
    paint::{GOOD, WARN},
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
    let mut catalog = crate::catalog()?;
    let loaded = path.map_or(Ok(Default::default()), |path| Config::load(path, &mut catalog));
    let warnings = loaded.as_ref().map(|(_, warnings)| warnings.clone()).unwrap_or_default();
    let config = loaded.map(|(config, _)| config).map_err(usage);
    let file = path.map(|path| printable(&path.to_string_lossy()));
    let mut out = anstream::stdout().lock();

    if let Command::Show(_) = command {
        let config = config?;
        let effective = Effective::of(&config, args.mode.unwrap_or(config.mode)).map_err(usage)?;
        let text = if args.json { effective.to_json()?.to_string() } else { effective.to_toml() };
        warn(&warnings)?;
        return Ok(writeln!(out, "{text}")?);
    }
    let verdict = config.and_then(|config| check(config, args.mode));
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
fn check(mut config: Config, flag: Option<Mode>) -> anyhow::Result<Mode> {
    let mode = config.checked_mode(flag).map_err(usage)?;
    let situation = Situation::new(mode, config.asks_for_gpus(), config.ascend.is_some());
    if !situation.has_api && config.mindcluster.as_ref().is_some_and(|section| section.volcano) {
        let cause = "volcano needs the Kubernetes API: a pod's own account, or KUBECONFIG";
        return Err(usage(config.error(cause)));
    }
    match surroundings::plan(&mut config, &situation, false, &mut RecoveryPolicy::default()) {
        Ok(_) => Ok(mode),
        Err(cause) => Err(usage(config.error(cause))),
    }
}
