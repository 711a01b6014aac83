//! Starts the outputs, and joins them to each other.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use chipmedic_agent::{engine::EngineHandle, update};
use chipmedic_ascend::{
    backend::{Hints, Switches},
    hardware::Hardware,
};
use chipmedic_core::{Allocations, AllocatorName, RecoveryId, Update};
use chipmedic_kubernetes::{
    NodeContext,
    gate::{Gate, PluginView},
};
use tokio::sync::{Notify, watch};
use tracing::warn;

use crate::{
    DOCUMENT, Memory, Options, UnsupportedOptions, VnpuDriver,
    context::Context,
    device_info, dynamic_vnpus, events,
    faults::{self, Catalogs},
    fit, jobs, mirror,
    names::Customization,
    node::{self, NodeFacts},
    node_health::HealthFeed,
    plugin::{self, ChipInventory, Occupancy},
    topology_copy,
};

/// On a first start, what the cluster has on record comes before the kubelet's first list. But an API
/// server that is away must not keep the kubelet waiting.
const RECORDS_WITHIN: Duration = Duration::from_secs(3);

pub struct Outputs {
    pub options: Options,
    pub catalogs: faults::Catalogs,
    pub memory: Memory,
    pub hardware: watch::Receiver<Option<Arc<Hardware>>>,
    pub switches: watch::Receiver<Switches>,
    /// Makes the plugin register with the kubelet again.
    pub reregister: Arc<Notify>,
    pub hints: Hints,
    pub vnpu_driver: VnpuDriver,
}

impl Outputs {
    /// Returns only if the options do not fit the node, and then before anything is offered or written.
    pub async fn run(self, engine: EngineHandle, node: &NodeContext) -> Result<(), UnsupportedOptions> {
        let (options, gate) = (Arc::new(self.options.clone()), watch::channel(Gate::Direct).1);
        let mut health_feed =
            HealthFeed::new(engine.publications.clone(), self.hardware.clone(), gate, options.clone());
        let unsupported = async { fit::check(&options, &health_feed.take().await.hardware) };
        tokio::select! {
            biased;
            Err(unsupported) = unsupported => Err(unsupported),
            () = self.serve(engine, node) => Ok(()),
        }
    }

    async fn serve(self, engine: EngineHandle, node: &NodeContext) {
        // Unless the options publish, the client only shows the pods and tells the scheduler of repairs.
        let (client, pods) = (node.client.clone().filter(|_| self.options.uses_api()), &node.pods);
        let (counts, announced) = (watch::Sender::default(), device_info::Announced::default());
        let publisher = client.clone().filter(|_| self.options.publish);
        let view = PluginView {
            counts: counts.subscribe(),
            announced: self.options.publish.then(|| announced.spared.subscribe()),
        };
        let gate =
            if client.is_some() { node.join_gate(view, &engine) } else { watch::channel(Gate::Direct).1 };
        let options = Arc::new(self.options);
        let cx = Context {
            customization: Arc::new(Customization::load(&options.config_dir)),
            health_feed: HealthFeed::new(engine.publications.clone(), self.hardware, gate, options.clone()),
            switches: self.switches,
            switch_table: watch::Sender::default(),
            options,
            memory: watch::Sender::new(self.memory),
            engine,
        };
        let (inventory, facts) = (watch::Sender::new(None), watch::Sender::new(NodeFacts::default()));
        let (mirrored_key, graded) = (watch::Sender::new(None), watch::Sender::new(false));
        let adopted = watch::Sender::new(publisher.is_none() || cx.recall().device_info.has_seen_cluster());
        let (in_use_sender, in_use) = watch::channel(None);
        let allocations = watch::Sender::default();
        let (vnpus, serve_vnpus) = dynamic_vnpus::link(&cx, self.vnpu_driver);

        let serve_kubelet = plugin::serve(
            cx.options.clone(),
            cx.customization.clone(),
            client.clone(),
            (pods.clone(), node.holders.clone()),
            inventory.subscribe(),
            Occupancy {
                in_use: in_use_sender,
                allocations: allocations.clone(),
                counts: counts.clone(),
                vnpus,
            },
            self.reregister,
        );
        let publish = async {
            let Some(client) = publisher.clone() else { return };
            tokio::join!(
                node::publish(&cx, client.clone(), &facts),
                device_info::publish(&cx, client.clone(), in_use, graded.subscribe(), &adopted, &announced),
                jobs::publish(&cx, client.clone()),
                events::publish(&cx, client.clone()),
                mirror::run(cx.options.clone(), client, pods.clone(), mirrored_key.subscribe()),
            );
        };
        tokio::join!(
            serve_kubelet,
            serve_vnpus,
            publish,
            keep_inventory(
                &cx,
                facts.subscribe(),
                adopted.subscribe(),
                &inventory,
                &mirrored_key,
                &self.hints
            ),
            keep_allocations(&cx, allocations.subscribe(), announced.closed_fences.subscribe()),
            keep_grades(&cx, publisher.clone(), self.catalogs, &graded, &self.hints),
            keep_memory(&cx),
            topology_copy::keep(&cx),
        );
    }
}

pub fn allocator() -> AllocatorName {
    AllocatorName::new("mindcluster")
}

async fn keep_inventory(
    cx: &Context,
    mut facts: watch::Receiver<NodeFacts>,
    mut adopted: watch::Receiver<bool>,
    inventory: &watch::Sender<Option<Arc<ChipInventory>>>,
    mirrored_key: &watch::Sender<Option<String>>,
    hints: &Hints,
) {
    let mut health_feed = cx.health_feed.clone();
    health_feed.take().await;
    let _ = tokio::time::timeout(RECORDS_WITHIN, adopted.wait_for(|done| *done)).await;
    let mut unknown_templates = Vec::new();
    loop {
        let node_health = health_feed.take().await;
        let NodeFacts { address, labelled_infer } = facts.borrow_and_update().clone();
        let is_usage_known = labelled_infer.is_some() || !cx.options.publish;
        let labelled_infer = labelled_infer.unwrap_or(false);
        update(&hints.labelled_infer, labelled_infer);
        let condition = node_health.chips.iter().map(|(chip, health)| (*chip, health.condition)).collect();
        let hardware = node_health.hardware;
        let fresh = ChipInventory {
            usage: hardware.usage(labelled_infer),
            hardware: hardware.clone(),
            node_ip: address,
            condition,
            fences: node_health.fences,
            closed_fences: node_health.closed_fences,
            is_usage_known,
        };
        update(inventory, Some(Arc::new(fresh)));

        let names = cx.names(&hardware);
        update(mirrored_key, hardware.card.is_910_family().then(|| names.base_resource().to_owned()));
        for (chip, template) in
            names.unknown_templates().iter().filter(|each| !unknown_templates.contains(*each))
        {
            warn!("a vNPU on npu{chip} is not offered, since its template {template:?} is unknown");
        }
        unknown_templates = names.unknown_templates().to_vec();
        tokio::select! {
            () = health_feed.changed() => {}
            Ok(()) = facts.changed() => {}
        }
    }
}

/// A fence counts once Allocate refuses its chips and, where Volcano may be reading, the ConfigMap lists them.
async fn keep_allocations(
    cx: &Context,
    mut allocations: watch::Receiver<Allocations>,
    mut announced: watch::Receiver<BTreeSet<RecoveryId>>,
) {
    loop {
        tokio::select! {
            Ok(()) = allocations.changed() => {}
            Ok(()) = announced.changed() => {}
            else => return,
        }
        let mut latest = allocations.borrow_and_update().clone();
        if cx.options.publish {
            latest.fences = &latest.fences & &announced.borrow_and_update();
        }
        cx.update(Update::Allocations { allocator: allocator(), allocations: latest }).await;
    }
}

async fn keep_grades(
    cx: &Context,
    client: Option<kube::Client>,
    faults::Catalogs { base, in_force }: Catalogs,
    graded: &watch::Sender<bool>,
    hints: &Hints,
) {
    let last = cx.recall().fault_config;
    let (catalog_sender, mut catalogs) = watch::channel(in_force);
    let (key_sender, mut keys) = watch::channel(last.clone());
    let (listed_sender, mut listed) = watch::channel(false);
    let apply = async {
        loop {
            tokio::select! {
                // The catalog first, so that `graded` means that the engine has it.
                biased;
                Ok(()) = catalogs.changed() => {
                    let catalog = catalogs.borrow_and_update().clone();
                    cx.engine.regrade(catalog).await;
                }
                Ok(()) = keys.changed() => cx.remember(|memory| memory.fault_config = keys.borrow_and_update().clone()),
                Ok(()) = listed.changed() => update(graded, *listed.borrow_and_update()),
                else => return,
            }
        }
    };
    let outlets = faults::Outlets {
        catalogs: catalog_sender,
        grace: hints.grace.clone(),
        switch_table: cx.switch_table.clone(),
        remember: key_sender,
        listed: listed_sender,
    };
    tokio::join!(faults::follow(cx.options.config_dir.clone(), client, base, last, outlets), apply);
}

async fn keep_memory(cx: &Context) {
    let mut memory = cx.memory.subscribe();
    loop {
        let latest = memory.borrow_and_update().clone();
        cx.engine.save(&DOCUMENT, &latest).await;
        let _ = memory.changed().await;
    }
}
