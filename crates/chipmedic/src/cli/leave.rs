//! `leave`: what an uninstall runs on each node, once its agent has stopped.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::Context;
use chipmedic_agent::{
    block_on,
    environment::Variable,
    evidence,
    outputs::reboot::Handover,
    store::{self, Store, StoreError},
    usage,
};
use chipmedic_kubernetes::{
    DeviceTaintRules,
    cluster::conditions,
    environment,
    node::OwnNode,
    relay::{self, Sockets},
};
use tracing::{info, warn};

use super::Place;
use crate::logging;

/// Only these are deleted, so a state folder that was set to `/var/lib` by mistake costs nothing.
/// Release 0.1 also made `lock`.
const STATE_FILES: [&str; 5] = ["agent.sock", "persistence.json", "persistence.draft", "hooks.lock", "lock"];
const STATE_FOLDERS: [&str; 3] = ["resets", store::DAMAGED, evidence::FOLDER];

#[derive(clap::Args)]
pub struct Args {
    /// Also take back this reboot sentinel, if the agent wrote it
    #[arg(long, value_name = "FILE")]
    sentinel: Option<PathBuf>,
}

pub fn main(args: &Args, place: &Place) -> anyhow::Result<()> {
    logging::init(logging::Format::Text, None, None);
    let node_name = Variable::NodeName.get().ok_or_else(|| usage("NODE_NAME must name this node"))?;
    let state_dir = place.own_state_dir();
    // The lock ensures that no agent runs, whose repair may rely on our marks. A damaged file is no obstacle.
    let _lock = match state_dir.exists().then(|| Store::open(&state_dir, &super::plan::documents())) {
        Some(Err(error @ StoreError::InUse(_))) => return Err(error.into()),
        other => other,
    };
    block_on(async {
        // The sentinel goes before the cordon is lifted, or kured could reboot the node under new pods.
        if let Some(path) = args.sentinel.clone() {
            Handover::Sentinel(path).set(false, &node_name).await.map_err(anyhow::Error::msg)?;
        }
        relay::hand_back_for_good(&Sockets(environment::device_plugin_dir())).await?;
        let client = chipmedic_kubernetes::connect().await?;
        let client = client.ok_or_else(|| usage("this needs a pod's own account, or KUBECONFIG"))?;
        // A role without the right to delete rules has made none.
        let erased = DeviceTaintRules::erase(&client, &node_name).await;
        let erased = erased.or_else(|error| if error.status() == Some(403) { Ok(()) } else { Err(error) });
        erased.with_context(|| format!("cannot delete the DeviceTaintRules of the node {node_name}"))?;
        let node = OwnNode::new(client, node_name.clone());
        let erased = node.erase(conditions::none().into_keys()).await;
        erased.with_context(|| format!("cannot take our marks off the node {node_name}"))
    })??;
    delete_state(&state_dir).with_context(|| format!("cannot delete {}", state_dir.display()))?;
    info!("chipmedic has left {node_name}");
    Ok(())
}

fn delete_state(dir: &Path) -> io::Result<()> {
    if !dir.exists() {
        return Ok(());
    }
    if dir.join("persistence.json").exists() {
        warn!("a reset was cut short, and left persistence mode off; to restore it: nvidia-smi -pm 1");
    }
    let mut of_resets = fs::read_dir(dir.join("resets")).into_iter().flatten().flatten();
    if of_resets.any(|file| file.path().extension().is_some_and(|it| it == "mig")) {
        warn!("a GPU lacks the MIG instances that it had before a reset; make them again: nvidia-smi mig");
    }
    let files = store::FILES.iter().chain(&STATE_FILES).map(|name| fs::remove_file(dir.join(name)));
    for outcome in STATE_FOLDERS.iter().map(|name| fs::remove_dir_all(dir.join(name))).chain(files) {
        outcome.or_else(|cause| if cause.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(cause) })?;
    }
    if let Err(cause) = fs::remove_dir(dir) {
        warn!("our files are gone, but {} stays: {cause}", dir.display());
    }
    Ok(())
}
