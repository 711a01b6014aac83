//! The plugin's state, where the chips' health, the pods and the kubelet's calls meet. It uses every other
//! folder of `plugin`.

mod cores;
mod mapped;
mod publish;
mod sweep;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use chipmedic_kubernetes::{
    KubeletId, Pods, ResourceName,
    holders::Holders,
    plugin::{self, Allocator, Resource},
    wire::plugin::ContainerAllocateResponse,
};
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};

use super::{
    annotator::{self, Patches},
    refusal::Refusal,
    response,
    slow_node::SlowNode,
    soft_shares,
    view::{ChipInventory, View},
    volcano::IdMap,
};
use crate::{
    Options,
    names::{Customization, Names},
};
pub(crate) use publish::Occupancy;

struct NpuAllocator {
    options: Arc<Options>,
    customization: Arc<Customization>,
    client: Option<kube::Client>,
    pods: watch::Receiver<Arc<Pods>>,
    inventory: watch::Receiver<Option<Arc<ChipInventory>>>,
    holders: Arc<Holders>,
    slow_node: SlowNode,
    id_map: Mutex<IdMap>,
    /// Held through a whole Allocate under Volcano, and through each clean-up.
    allocate_lock: tokio::sync::Mutex<()>,
    offer_by: Instant,
    resources: watch::Sender<Vec<Resource>>,
    occupancy: Occupancy,
    patches: watch::Sender<Patches>,
    /// Only with dynamic vNPUs.
    cores: Option<cores::Cores>,
}

/// Never ends; dropping it removes the sockets. `inventory` is None until the first verdict.
pub(crate) async fn serve(
    options: Arc<Options>,
    customization: Arc<Customization>,
    client: Option<kube::Client>,
    (pods, holders): (watch::Receiver<Arc<Pods>>, Arc<Holders>),
    inventory: watch::Receiver<Option<Arc<ChipInventory>>>,
    mut occupancy: Occupancy,
    reregister: Arc<Notify>,
) {
    let allocator = Arc::new(NpuAllocator {
        slow_node: SlowNode::new(&options, client.clone()),
        options,
        customization,
        client,
        pods,
        inventory,
        holders,
        id_map: Mutex::default(),
        allocate_lock: tokio::sync::Mutex::default(),
        offer_by: Instant::now() + publish::HOLDERS_WAIT,
        resources: watch::Sender::default(),
        cores: occupancy.vnpus.take().map(cores::Cores::new),
        occupancy,
        patches: watch::Sender::default(),
    });
    let NpuAllocator { options, client, pods, holders, slow_node, resources, patches, allocate_lock, .. } =
        &*allocator;
    let serve_kubelet = async {
        slow_node.first_answer().await;
        let folder = options.device_plugin_dir.clone();
        plugin::serve(folder, resources.subscribe(), allocator.clone(), reregister).await;
    };
    let annotate = async {
        if let Some(client) = client {
            annotator::run(client.clone(), patches.subscribe()).await;
        }
    };
    let sweep_shares =
        soft_shares::sweep(options, client.as_ref(), pods.clone(), holders.subscribe(), allocate_lock);
    tokio::join!(
        allocator.keep_publishing(),
        slow_node.follow(),
        sweep_shares,
        allocator.keep_sweeping(),
        serve_kubelet,
        annotate
    );
}

impl NpuAllocator {
    fn view(&self) -> Option<View<'_>> {
        let inventory = self.inventory.borrow().clone()?;
        let inventory = self.cores.as_ref().map(|cores| cores.correct(&inventory)).unwrap_or(inventory);
        let names = Names::new(&inventory.hardware, &self.options, &self.customization);
        Some(View { options: &self.options, inventory, names })
    }

    fn id_map(&self) -> MutexGuard<'_, IdMap> {
        self.id_map.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// There is no await between checking the chips and publishing their holder. So whoever withdraws a chip
    /// and then reads the holders either sees this grant, or has prevented it.
    fn grant(
        &self,
        resource: &ResourceName,
        ids: &[KubeletId],
        real: &[String],
        record: impl FnOnce(&mut IdMap),
    ) -> Result<ContainerAllocateResponse, Refusal> {
        let view = self.view().ok_or(Refusal::NoInventory)?;
        let mut response = response::answer(&view, real)?;
        response.envs.extend(self.slow_node.variables());
        record(&mut self.id_map());
        self.holders.grant(resource, ids);
        self.publish(&view);
        let mut named = real.to_vec();
        named.dedup();
        tracing::info!("allocated {}", named.join(","));
        Ok(response)
    }
}

impl Allocator for NpuAllocator {
    type Refusal = Refusal;

    async fn allocate(
        &self,
        resource: &ResourceName,
        ids: &[KubeletId],
    ) -> Result<ContainerAllocateResponse, Refusal> {
        if let Some(cores) = &self.cores {
            return self.allocate_cores(cores, resource, ids).await;
        }
        if self.options.volcano && self.view().is_some_and(|view| view.is_mapped(resource)) {
            self.allocate_mapped(resource, ids).await
        } else {
            self.grant(resource, ids, &as_named(ids), |_| {})
        }
    }

    fn relists(&self) -> watch::Receiver<()> {
        self.holders.relists()
    }
}

fn as_named(ids: &[KubeletId]) -> Vec<String> {
    ids.iter().map(ToString::to_string).collect()
}
