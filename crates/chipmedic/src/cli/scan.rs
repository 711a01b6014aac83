//! `scan`: its flags, and the grades that it uses.

use std::path::PathBuf;

use chipmedic_agent::usage;

use crate::config::Loaded;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Kernel logs in any format, or archives and folders of them; none, or -, is standard input
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Grade by this configuration's [faults] too
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Print one JSON object for each fault line
    #[arg(long)]
    json: bool,
}

pub fn main(Args { files, config, json }: Args) -> anyhow::Result<()> {
    let Loaded { catalog, warnings, .. } = Loaded::read(config.as_deref()).map_err(usage)?;
    warnings.iter().for_each(|warning| chipmedic_scan::remark(warning));
    chipmedic_scan::run(&chipmedic_scan::ScanArgs { files, json }, &catalog)
}
