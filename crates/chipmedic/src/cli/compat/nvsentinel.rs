//! `compat nvsentinel`: the agent under the flags of NVSentinel's monitor.

use std::{io::Write, process::ExitCode};

use chipmedic_agent::{backend::Spec, config::Mode, environment::Variable};
use chipmedic_nvsentinel::{
    dropin,
    report::AGENT,
    settings::{Flags, Settings},
};
use tracing::warn;

use crate::{
    backends,
    cli::{Place, plan, run::run_agent},
    logging::{self, Format},
};

pub const EXAMPLE: &str = "Example:
  NODE_NAME=gpu-node-1 chipmedic compat nvsentinel --dcgm-addr localhost:5555 --port 2112 \\
    --config-file config.ini --dcgm-error-mapping-config-file dcgmerrorsmapping.csv \\
    --state-file /var/run/statefile --dcgm-k8s-service-enabled false";

/// As the Python monitor, it exits with 1 on every error but a wrong command line.
pub fn main(flags: &Flags, place: &Place) -> ExitCode {
    logging::init(Format::Json(AGENT), flags.verbose.then_some(tracing::Level::DEBUG), None);
    let Err(error) = nvsentinel(flags, place).and_then(run_agent) else {
        return ExitCode::SUCCESS;
    };
    let line =
        Format::Json(AGENT).line("critical", &format!("{error:#}"), Some(&error.root_cause().to_string()));
    let _ = writeln!(std::io::stderr(), "{line}");
    ExitCode::FAILURE
}

fn nvsentinel(flags: &Flags, place: &Place) -> anyhow::Result<Spec> {
    let catalog = backends::all().catalog()?;
    let settings = Settings::load(flags, Variable::NodeName.get().as_deref(), &catalog)?;
    settings.warnings.iter().for_each(|warning| warn!("{warning}"));
    let state_dir = place.chosen_state_dir().unwrap_or_else(|| flags.state_file.with_file_name("chipmedic"));
    let mut spec = plan::empty(place.host()?, state_dir, settings.node_name.clone(), Mode::Observe, catalog);
    spec.is_compat = true;
    dropin::plan_compat(flags, settings, &mut spec)?;
    Ok(spec)
}
