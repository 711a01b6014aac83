//! The global options: which node, and where its state is.

use std::path::{Path, PathBuf};

use chipmedic_agent::Host;
use chipmedic_kubernetes::environment;

const STATE_DIR: &str = "/var/lib/chipmedic";
/// Where `compat nvsentinel` keeps its state under the upstream chart.
const CHART_STATE_DIR: &str = "/var/run/chipmedic";

/// Which node, and where its state is.
#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Place {
    /// The agent's state folder [default: /var/lib/chipmedic]
    #[arg(long, global = true, env = "CHIPMEDIC_STATE_DIR", value_name = "DIR")]
    pub state_dir: Option<PathBuf>,

    /// Use this simulated node in place of all hardware, with DIR/state as the state folder
    #[arg(long, global = true, env = "CHIPMEDIC_SIM", value_name = "DIR")]
    pub sim: Option<PathBuf>,
}

impl Place {
    pub fn host(&self) -> anyhow::Result<Host> {
        crate::host::open(self.sim.as_deref())
    }

    pub fn chosen_state_dir(&self) -> Option<PathBuf> {
        self.state_dir.clone().or_else(|| self.sim.as_ref().map(|sim| sim.join("state")))
    }

    /// Where an agent that is started with these options keeps its state.
    pub fn own_state_dir(&self) -> PathBuf {
        self.chosen_state_dir().unwrap_or_else(|| STATE_DIR.into())
    }

    /// The file that a flag names, else the usual one if it exists.
    pub fn config_file<'a>(&self, flag: Option<&'a Path>) -> Option<&'a Path> {
        // A link that leads nowhere is a broken configuration, not an absent one.
        flag.or(crate::config::usual_file(self.sim.is_some()).filter(|path| path.symlink_metadata().is_ok()))
    }

    /// Where to look for a running agent.
    pub fn agent_dir(&self) -> PathBuf {
        let usual =
            [STATE_DIR.into(), CHART_STATE_DIR.into(), environment::device_plugin_dir().join("chipmedic")];
        let in_use = || usual.into_iter().find(|dir: &PathBuf| dir.exists());
        self.chosen_state_dir().or_else(in_use).unwrap_or_else(|| STATE_DIR.into())
    }
}
