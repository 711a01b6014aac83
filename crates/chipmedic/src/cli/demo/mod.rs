//! `demo`: the real agent on a simulated node. It prints through `status`, `events`, `explain` and `fleet`.

mod fleet;
mod gpus;
mod month;
mod npus;
mod stage;

use std::{io::Write, path::PathBuf};

use chipmedic_agent::terminal::paint::DIM;

use self::stage::Stage;

const GPU_NODES: [&str; 2] = ["h100", "a100-pcie"];
const NPU_NODES: [&str; 6] = ["910a", "910b", "910b-infer", "a3", "a5", "310p"];

#[derive(clap::Args)]
pub struct Args {
    /// The simulated node
    #[arg(long, value_name = "MODEL", default_value = "h100", value_parser = [&GPU_NODES[..], &NPU_NODES].concat())]
    node: String,

    /// Write the page of `fleet --html` for a month of a simulated fleet instead
    #[arg(long, value_name = "FILE", conflicts_with = "node")]
    html: Option<PathBuf>,
}

pub fn main(args: &Args) -> anyhow::Result<()> {
    if let Some(path) = &args.html {
        return fleet::write_page(path);
    }
    let mut stage = Stage::new()?;
    let other = if GPU_NODES.contains(&args.node.as_str()) {
        gpus::play(&mut stage, &args.node)?;
        "See it on Ascend NPUs: chipmedic demo --node 910b\n"
    } else {
        npus::play(&mut stage, &args.node)?;
        ""
    };
    Ok(writeln!(anstream::stdout(), "\n{DIM}{other}Break a node of your own: chipmedic sim --help{DIM:#}")?)
}
