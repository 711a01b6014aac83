//! `run`: starts the agent.

use std::{net::SocketAddr, os::unix::process::CommandExt, path::PathBuf};

use chipmedic_agent::{
    backend::{Listen, Spec},
    config::Mode,
    run as agent,
    store::Store,
    usage,
};
use tracing::warn;

use super::{
    Place,
    arguments::arguments,
    plan::{self, Open},
};
use crate::{
    config::{General, LISTEN, Loaded, Reloader},
    logging,
};

#[derive(Clone, Default, clap::Args)]
pub struct Args {
    /// TOML configuration [default: /etc/chipmedic/config.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// What to do about a fault [default: observe]
    #[arg(long, value_enum, ignore_case = true)]
    pub mode: Option<Mode>,

    /// Where to serve /metrics, /healthz and /readyz [default: 127.0.0.1:9843]
    #[arg(long, value_name = "IP:PORT")]
    listen: Option<SocketAddr>,

    /// Without Kubernetes or a withdraw hook, reset an idle group although nothing keeps new work off it
    #[arg(long)]
    unfenced: bool,
}

pub fn main(args: &Args, place: &Place) -> anyhow::Result<()> {
    logging::init(logging::Format::Text, None, None);
    let loaded = args.load(place)?;
    loaded.warnings.iter().for_each(|warning| warn!("{warning}"));
    let reloader = Reloader::new(&loaded, args.mode, place.sim.is_some());
    let mut spec = args.plan(place, loaded, Store::open)?;
    spec.services.insert(0, Box::new(reloader));
    run_agent(spec)
}

impl Args {
    pub fn load(&self, place: &Place) -> anyhow::Result<Loaded> {
        Loaded::read(place.config_file(self.config.as_deref())).map_err(usage)
    }

    pub fn plan(&self, place: &Place, loaded: Loaded, open: Open) -> anyhow::Result<Spec> {
        let (mode, listen) =
            (loaded.checked_mode(self.mode), self.listen.or(loaded.config.or_default::<General>().listen));
        let mut spec = plan::for_run(place, loaded, mode.map_err(usage)?, self.unfenced, open)?;
        spec.listen = listen.map_or(Listen::IfFree(LISTEN), Listen::Required);
        Ok(spec)
    }
}

/// Runs the agent until it is told to stop. When a simulated node reboots, so does its agent.
pub fn run_agent(spec: Spec) -> anyhow::Result<()> {
    if agent::run(spec)? == agent::Exit::Rebooted {
        return Err(std::process::Command::new("/proc/self/exe")
            .arg0("chipmedic")
            .args(&arguments()[1..])
            .exec()
            .into());
    }
    Ok(())
}
