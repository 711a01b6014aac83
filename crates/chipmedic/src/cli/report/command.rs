//! Asks the agent for a board's report, and prints it.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::Context;
use chipmedic_agent::{backend::Backend, control::Request};
use chipmedic_core::DeviceKind;

use super::{bundle, markdown};
use crate::{backends, cli::fleet::remote::Remote};

#[derive(clap::Args)]
pub struct Args {
    /// A short name or PCI address, for the board in that slot; or the UUID or serial number of any board that the node has had
    device: String,

    /// Also write a .tar.gz with the report, the saved kernel lines and counters, and the files of the evidence command
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,

    /// Print JSON in place of Markdown
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    remote: Remote,
}

pub fn main(Args { device, bundle, json, remote }: Args, state_dir: &Path) -> anyhow::Result<()> {
    let mut client = remote.ask(state_dir, &Request::Report { device, with_files: bundle.is_some() })?;
    let report = client.report()?;
    let backend = backends::all().iter().find(|it| it.vendor() == report.vendor);
    let sheet = backend.filter(|_| report.device_kind == DeviceKind::Accelerator).map(Backend::sheet);
    let ticket = markdown::Ticket { report: &report, sheet: &sheet.unwrap_or_default() }.to_string();
    if let Some(path) = bundle {
        bundle::write(&path, &report, &ticket, || client.file())
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    let text = if json { serde_json::to_string(&report)? + "\n" } else { ticket };
    Ok(io::stdout().write_all(text.as_bytes())?)
}
