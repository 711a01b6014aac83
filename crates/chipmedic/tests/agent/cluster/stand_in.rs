//! Stands in for NVIDIA's device plugin: it offers fixed ids, and never hears of a fault.

use std::{sync::Arc, thread};

use chipmedic_kubernetes::{
    GroupId, KubeletId, ResourceName,
    plugin::{self, Allocator, Device, Health, Placement, Resource},
    wire::plugin::ContainerAllocateResponse,
};
use tokio::sync::{oneshot, watch};

use super::testbed::Cluster;

/// It serves until it is dropped.
pub struct StandIn {
    _stop: oneshot::Sender<()>,
}

pub struct Echo;

impl Allocator for Echo {
    type Refusal = String;

    async fn allocate(
        &self,
        _: &ResourceName,
        ids: &[KubeletId],
    ) -> Result<ContainerAllocateResponse, String> {
        let envs = [("NVIDIA_VISIBLE_DEVICES".to_owned(), ids[0].to_string())].into();
        Ok(ContainerAllocateResponse { envs, ..ContainerAllocateResponse::default() })
    }
}

impl StandIn {
    /// Returns once the scheduler can count on these resources and their ids.
    pub fn start(cluster: &Cluster, offer: &[(&str, Vec<String>)]) -> Self {
        let device = |id: &String| Device {
            id: KubeletId(id.clone()),
            health: Health::Healthy,
            group: GroupId(0),
            numa_node: None,
        };
        let resources = offer.iter().enumerate().map(|(number, (name, ids))| Resource {
            name: (*name).into(),
            socket: format!("stand-in-{number}.sock"),
            placement: Placement::Kubelet,
            devices: ids.iter().map(device).collect(),
        });
        let (resources, (stop, stopped)) = (watch::channel(resources.collect()).1, oneshot::channel());
        let serve = plugin::serve(cluster.plugin_dir().to_owned(), resources, Arc::new(Echo), Arc::default());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        thread::spawn(move || {
            runtime.spawn(serve);
            _ = runtime.block_on(stopped);
        });
        for (name, ids) in offer {
            cluster.wait_for_allocatable(name, ids.len().try_into().unwrap());
        }
        Self { _stop: stop }
    }
}
