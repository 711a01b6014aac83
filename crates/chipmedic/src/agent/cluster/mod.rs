//! Joins the engine to Kubernetes under `run`.

use std::{path::PathBuf, sync::Arc};

use chipmedic_nvidia::hardware::Hardware;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::engine::EngineHandle;
use crate::host::Host;

pub struct ClusterSpec {
    pub device_plugin_dir: PathBuf,
    pub pod_resources_socket: PathBuf,
}

/// What its outputs have delivered.
#[derive(Default, Serialize, Deserialize)]
pub struct Memory {}

pub struct Wiring {
    pub client: Option<kube::Client>,
    pub node_name: String,
    pub host: Host,
    pub engine: EngineHandle,
    pub gpus: watch::Receiver<Option<Arc<Hardware>>>,
    pub memory: Memory,
}

impl ClusterSpec {
    pub fn can_pause_clients(&self) -> bool {
        false
    }

    pub fn start(self, _: Wiring) {}
}
