//! What `run` does in Kubernetes, by the mode and the configuration.

use super::surroundings::Situation;
use crate::{agent::cluster::ClusterSpec, config};

pub fn plan(_: &config::Kubernetes, situation: &Situation) -> anyhow::Result<Option<ClusterSpec>> {
    Ok(situation.has_api.then(|| ClusterSpec {
        device_plugin_dir: super::npu::device_plugin_dir(),
        pod_resources_socket: super::npu::pod_resources_socket(),
    }))
}
