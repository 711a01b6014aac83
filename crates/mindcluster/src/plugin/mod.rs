//! The kubelet's side: what it is offered, what a container gets, and what pods are told of it.

mod allocations;
mod allocator;
mod annotations;
mod annotator;
pub(crate) mod cores;
mod offer;
pub(crate) mod recorded;
mod refusal;
mod response;
mod slow_node;
mod small_boards;
mod soft_shares;
#[cfg(test)]
mod tests;
mod view;
mod volcano;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use allocator::NpuAllocator;
use chipmedic_ascend::hardware::{Hardware, PhysicalId, Usage};
use chipmedic_core::{Allocations, RecoveryId};
use chipmedic_kubernetes::{Pods, gate::Counts, holders::Holders, plugin};
use tokio::sync::{Notify, watch};

use crate::{Options, names::Customization};

/// The node's chips, and the verdict on each.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ChipInventory {
    pub hardware: Arc<Hardware>,
    pub usage: Usage,
    pub node_ip: Option<String>,
    /// A chip without an entry is usable.
    pub condition: BTreeMap<PhysicalId, ChipCondition>,
    /// The recoveries that are under way.
    pub fences: BTreeSet<RecoveryId>,
    /// Those that the scheduler has heard of, and whose chips `condition` withdraws.
    pub closed_fences: BTreeSet<RecoveryId>,
    /// False until the node's label has been read.
    pub is_usage_known: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ChipCondition {
    Usable,
    /// Withdrawn, but its running job goes on.
    Retiring,
    Withdrawn,
    /// As `Withdrawn`, but the first list waits until it is known whether its job goes on.
    Undecided,
}

/// A granted Allocate is in it before the kubelet has the answer.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct InUse {
    pub chips: BTreeSet<PhysicalId>,
    /// The public names of the real devices that live pods hold: chips, vNPUs, shares. A softly shared chip
    /// is here only once it is full.
    pub devices: BTreeSet<String>,
}

/// Where the plugin says who holds what.
pub(crate) struct Occupancy {
    /// None while the holders are unknown.
    pub in_use: watch::Sender<Option<InUse>>,
    /// Its fences were in the stock before its holders were read.
    pub allocations: watch::Sender<Allocations>,
    pub counts: watch::Sender<Counts>,
    /// Only with dynamic vNPUs.
    pub vnpus: Option<cores::Link>,
}

/// Never ends; dropping it removes the sockets. `stock` is None until the first verdict.
pub(crate) async fn serve(
    options: Arc<Options>,
    customization: Arc<Customization>,
    client: Option<kube::Client>,
    (pods, holders): (watch::Receiver<Arc<Pods>>, Arc<Holders>),
    inventory: watch::Receiver<Option<Arc<ChipInventory>>>,
    occupancy: Occupancy,
    reregister: Arc<Notify>,
) {
    let folder = options.device_plugin_dir.clone();
    let allocator = Arc::new(NpuAllocator::new(
        options,
        customization,
        client.clone(),
        pods,
        holders,
        inventory,
        occupancy,
    ));
    let serve_kubelet = async {
        allocator.slow_node().first_answer().await;
        plugin::serve(folder, allocator.resources(), allocator.clone(), reregister).await;
    };
    let annotate = async {
        if let Some(client) = client {
            annotator::run(client, allocator.patches()).await;
        }
    };
    tokio::join!(allocator.run(), serve_kubelet, annotate);
}
