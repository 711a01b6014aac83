//! `compat ascend`: the agent under the flags of MindCluster's device plugin.

use std::io::{self, Write};

use chipmedic_agent::{Host, config::Mode, environment::Variable, usage};
use chipmedic_kubernetes::environment::device_plugin_dir;
use chipmedic_mindcluster::{
    HotReset, dropin,
    flags::{self, Flags, LogPath, Parsed},
};
use tracing::{error, warn};

use crate::{
    backends,
    cli::{Place, plan, run::run_agent},
    logging::{self, Format, LogFile, Retention},
};

/// The node's name is part of the device-info ConfigMap's name, which has at most 253 characters.
const NODE_NAME_MAX: usize = 230;

pub fn main(arguments: &[String], place: &Place) -> anyhow::Result<()> {
    let flags = match flags::parse(arguments).map_err(usage)? {
        Parsed::Run(flags) => *flags,
        Parsed::Version => {
            return Ok(writeln!(io::stdout(), "chipmedic version: {}", chipmedic_agent::VERSION)?);
        }
        Parsed::Help(text) => return Ok(writeln!(io::stdout(), "{text}")?),
    };
    let host = place.host()?;
    start_log(&flags, &host);
    flags.warnings.iter().for_each(|warning| warn!("{warning}"));
    serve(flags, host, place).inspect_err(|cause| error!(target: logging::FILE_ONLY, "{cause:#}"))
}

/// Starts logging. A log file that cannot be opened does not stop the agent.
fn start_log(flags: &Flags, host: &Host) {
    let path = match &flags.log.file {
        LogPath::Usual(path) => host.root.join(path.trim_start_matches('/')),
        LogPath::Given(path) => path.clone(),
    };
    match LogFile::open(&path, Retention { backups: flags.log.backups, age: flags.log.age }) {
        Ok(file) => logging::init(Format::Text, Some(flags.log_level), Some(file)),
        Err(cause) => {
            logging::init(Format::Text, Some(flags.log_level), None);
            error!("the log goes only to standard error, since {} cannot be opened: {cause}", path.display());
        }
    }
}

fn serve(flags: Flags, host: Host, place: &Place) -> anyhow::Result<()> {
    let node_name = Variable::NodeName.get().filter(|name| name.len() <= NODE_NAME_MAX);
    let node_name = node_name.ok_or_else(|| {
        usage(format!("NODE_NAME must name this node, in at most {NODE_NAME_MAX} characters"))
    })?;

    // Upstream's pod has a read-only root, and this is the one folder that every manifest mounts.
    let state_dir = place.chosen_state_dir().unwrap_or_else(|| device_plugin_dir().join("chipmedic"));
    let mode = if flags.hot_reset == HotReset::Off { Mode::Protect } else { Mode::Recover };
    let mut spec = plan::empty(host, state_dir, node_name, mode, backends::all().catalog()?);
    spec.is_compat = true;
    dropin::plan_compat(flags, &mut spec)?;
    run_agent(spec)
}
