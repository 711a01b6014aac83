//! Starts the outputs, and joins them to each other.

use std::sync::Arc;

use chipmedic_agent::engine::EngineHandle;
use chipmedic_ascend::{
    backend::{Hints, Switches},
    hardware::Described,
};
use chipmedic_kubernetes::{
    NodeContext,
    gate::{Gate, PluginView},
};
use tokio::sync::{Notify, mpsc, watch};

use crate::{
    Memory, Options, Slicing,
    context::Context,
    device_info, events,
    faults::Catalogs,
    fit::{self, UnsupportedOptions},
    job_notices, mirror,
    names::Customization,
    node,
    node_health::HealthFeed,
    plugin::{
        self, Occupancy,
        cores::{VnpuDriver, VnpuLink},
    },
    relay, topology_copy,
};

pub struct Outputs {
    pub options: Arc<Options>,
    pub catalogs: Catalogs,
    pub memory: Memory,
    pub hardware: Described,
    pub switches: watch::Receiver<Switches>,
    pub hints: Hints,
    /// Makes the plugin register with the kubelet again.
    pub reregister: Arc<Notify>,
    pub vnpu_driver: VnpuDriver,
}

impl Outputs {
    /// Returns only if the options do not fit the node, and then before anything is offered or written.
    pub async fn run(self, engine: EngineHandle, node: &NodeContext) -> Result<(), UnsupportedOptions> {
        let (options, gate) = (self.options.clone(), watch::channel(Gate::Direct).1);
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
        let Self { options, memory, .. } = self;
        // Unless the options publish, the client only shows the pods and tells the scheduler of repairs.
        let client = node.client.clone().filter(|_| options.uses_api());
        let publisher = client.clone().filter(|_| options.publish);
        let (counts, announced_spared) = (watch::Sender::default(), watch::Sender::default());
        let announced =
            options.publish.then(|| (chipmedic_ascend::device::vendor(), announced_spared.subscribe()));
        let view = PluginView { counts: counts.subscribe(), announced };
        let gate =
            if client.is_some() { node.join_gate(view, &engine) } else { watch::channel(Gate::Direct).1 };
        let (store, claims_to_store) = mpsc::channel(1);
        let link = VnpuLink { driver: self.vnpu_driver, claims: memory.vnpu_claims.clone(), store };
        let vnpus = (options.slicing == Slicing::DynamicVnpus).then_some(link);
        let cx = Context {
            customization: Arc::new(Customization::load(&options.config_dir)),
            health_feed: HealthFeed::new(engine.publications.clone(), self.hardware, gate, options.clone()),
            switches: self.switches,
            hints: self.hints,
            switch_table: watch::Sender::default(),
            facts: watch::Sender::default(),
            in_use: watch::Sender::default(),
            graded: watch::Sender::new(false),
            adopted: watch::Sender::new(publisher.is_none() || memory.device_info.separated.is_some()),
            announced_spared,
            announced_fences: watch::Sender::default(),
            memory: watch::Sender::new(memory),
            options,
            engine,
        };
        let (inventory, mirrored_key) = (watch::Sender::new(None), watch::Sender::new(None));
        let allocations = watch::Sender::default();

        let serve_kubelet = plugin::serve(
            cx.options.clone(),
            cx.customization.clone(),
            client,
            (node.pods.clone(), node.holders.clone()),
            inventory.subscribe(),
            Occupancy { in_use: cx.in_use.clone(), allocations: allocations.clone(), counts, vnpus },
            self.reregister,
        );
        let publish = async {
            let Some(client) = publisher.clone() else { return };
            tokio::join!(
                node::publish(&cx, client.clone()),
                device_info::publish(&cx, client.clone()),
                job_notices::publish(&cx, client.clone()),
                events::publish(&cx, client.clone()),
                mirror::run(cx.options.clone(), client, node.pods.clone(), mirrored_key.subscribe()),
            );
        };
        tokio::join!(
            serve_kubelet,
            relay::keep_claims(&cx, claims_to_store),
            publish,
            relay::keep_inventory(&cx, &inventory, &mirrored_key),
            relay::keep_allocations(&cx, allocations.subscribe(), cx.announced_fences.subscribe()),
            relay::keep_grades(&cx, publisher.clone(), self.catalogs),
            relay::keep_memory(&cx),
            topology_copy::keep(&cx),
        );
    }
}
