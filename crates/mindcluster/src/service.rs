//! Starts the outputs, and joins them to each other and to the agent.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use chipmedic_ascend::hardware::Hardware;
use chipmedic_core::{Allocations, Catalog, Event, EventId, Input, Publication, RecoveryId, Update};
use chipmedic_kubernetes::{
    gate::{Gate, Scheduler},
    pods,
};
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};
use tracing::warn;

use crate::{
    Options, Slicing, Switches, UnsupportedOptions, VnpuDriver, device_info, dynamic_vnpus, events, faults,
    fit, jobs, mirror,
    names::{Customization, Names},
    node::{self, NodeFacts},
    node_health::HealthFeed,
    plugin::{self, ChipInventory, Occupancy, cores},
    topology_copy,
};

/// On a first start, what the cluster has on record comes before the kubelet's first list. But an API
/// server that is away must not keep the kubelet waiting.
const RECORDS_WITHIN: Duration = Duration::from_secs(3);

/// The agent, as far as this crate needs it.
pub trait Agent {
    fn publications(&self) -> watch::Receiver<Arc<Publication>>;
    /// These three return once what follows from them is published.
    fn tell(&self, input: Input) -> impl Future<Output = ()>;
    fn update(&self, update: Update) -> impl Future<Output = ()>;
    fn regrade(&self, catalog: Catalog) -> impl Future<Output = ()>;
    /// The newest `limit` events after `after`, up to and including `until`, the oldest first.
    fn events(
        &self,
        after: EventId,
        until: EventId,
        limit: usize,
    ) -> impl Future<Output = Vec<(EventId, Event)>>;
    fn save(&self, memory: &Memory) -> impl Future<Output = ()>;
}

/// What outlives the agent. Its serde form is stored, so it may only be added to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    /// The last good keys of the fault ConfigMap.
    pub fault_config: BTreeMap<String, String>,
    pub(crate) device_info: device_info::Memory,
    pub(crate) events: events::Memory,
    #[serde(default)]
    pub(crate) vnpu_claims: cores::Claims,
}

pub struct Service {
    pub options: Options,
    pub catalogs: Catalogs,
    pub memory: Memory,
    pub hardware: watch::Receiver<Option<Arc<Hardware>>>,
    pub switches: watch::Receiver<Switches>,
    /// Makes the plugin register with the kubelet again.
    pub reregister: Arc<Notify>,
    pub hints: Hints,
    pub vnpu_driver: VnpuDriver,
}

/// What MindCluster's configuration says on recovery.
#[derive(Clone, Default)]
pub struct Hints {
    pub labelled_infer: watch::Sender<bool>,
    pub grace: watch::Sender<faults::Grace>,
}

pub struct Catalogs {
    /// Without MindCluster's fault configuration.
    pub base: Catalog,
    /// As [`faults::from_files`] made it for the start.
    pub in_force: Catalog,
}

/// What the outputs share.
pub(crate) struct Context<'a, A> {
    pub agent: &'a A,
    pub options: Arc<Options>,
    pub customization: Arc<Customization>,
    pub health_feed: HealthFeed,
    pub switches: watch::Receiver<Switches>,
    pub switch_table: watch::Sender<device_info::SwitchTable>,
    memory: watch::Sender<Memory>,
}

impl<A> Context<'_, A> {
    pub fn names(&self, hardware: &Hardware) -> Names {
        if self.options.slicing == Slicing::DynamicVnpus {
            return Names::new(&cores::unsplit(hardware), &self.options, &self.customization);
        }
        Names::new(hardware, &self.options, &self.customization)
    }

    pub fn recall(&self) -> Memory {
        self.memory.borrow().clone()
    }

    pub fn remember(&self, change: impl FnOnce(&mut Memory)) {
        self.memory.send_if_modified(|memory| {
            let before = memory.clone();
            change(memory);
            *memory != before
        });
    }
}

impl Service {
    /// Returns only if the options do not fit the node, and then before anything is offered or written.
    /// Unless the options publish, `client` only shows the pods and tells the scheduler of repairs.
    pub async fn run(
        self,
        agent: &impl Agent,
        client: Option<kube::Client>,
    ) -> Result<(), UnsupportedOptions> {
        let (options, gate) = (Arc::new(self.options.clone()), watch::channel(Gate::Direct).1);
        let mut health_feed =
            HealthFeed::new(agent.publications(), self.hardware.clone(), gate, options.clone());
        let unsupported = async { fit::check(&options, &health_feed.take().await.hardware) };
        tokio::select! {
            biased;
            Err(unsupported) = unsupported => Err(unsupported),
            () = self.serve(agent, client) => Ok(()),
        }
    }

    async fn serve(self, agent: &impl Agent, client: Option<kube::Client>) {
        let publisher = client.clone().filter(|_| self.options.publish);
        let gate = watch::Sender::new(if client.is_some() { Gate::staged() } else { Gate::Direct });
        let options = Arc::new(self.options);
        let cx = Context {
            agent,
            customization: Arc::new(Customization::load(&options.config_dir)),
            health_feed: HealthFeed::new(
                agent.publications(),
                self.hardware,
                gate.subscribe(),
                options.clone(),
            ),
            switches: self.switches,
            switch_table: watch::Sender::default(),
            options,
            memory: watch::Sender::new(self.memory),
        };
        let (pods, watch_pods) = match &client {
            Some(client) => {
                let (pods, watch) = pods::watch(client.clone(), &cx.options.node_name, pods::Start::Fresh);
                (pods, Some(watch))
            }
            None => (pods::none(), None),
        };
        let (inventory, facts) = (watch::Sender::new(None), watch::Sender::new(NodeFacts::default()));
        let (mirrored_key, graded) = (watch::Sender::new(None), watch::Sender::new(false));
        let adopted = watch::Sender::new(publisher.is_none() || cx.recall().device_info.has_seen_cluster());
        let (in_use_sender, in_use) = watch::channel(None);
        let (allocations, counts) = (watch::Sender::default(), watch::Sender::default());
        let announced = device_info::Announced::default();
        let (vnpus, serve_vnpus) = dynamic_vnpus::link(&cx, self.vnpu_driver);

        let serve_kubelet = plugin::serve(
            cx.options.clone(),
            cx.customization.clone(),
            client.clone(),
            pods.clone(),
            inventory.subscribe(),
            Occupancy {
                in_use: in_use_sender,
                allocations: allocations.clone(),
                counts: counts.clone(),
                vnpus,
            },
            self.reregister,
        );
        let tell_scheduler = async {
            let Some((client, watch_pods)) = client.zip(watch_pods) else { return };
            let spared = cx.options.publish.then(|| announced.spared.subscribe());
            let scheduler =
                Scheduler::new(client, &cx.options.node_name, pods.clone(), counts.subscribe(), spared);
            tokio::join!(watch_pods, scheduler.keep(agent.publications(), &gate));
        };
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
            tell_scheduler,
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

async fn keep_inventory(
    cx: &Context<'_, impl Agent>,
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
        set(&hints.labelled_infer, labelled_infer);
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
        set(inventory, Some(Arc::new(fresh)));

        let names = cx.names(&hardware);
        set(mirrored_key, hardware.card.is_910_family().then(|| names.base_resource().to_owned()));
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
    cx: &Context<'_, impl Agent>,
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
        cx.agent.update(Update::Allocations(latest)).await;
    }
}

async fn keep_grades(
    cx: &Context<'_, impl Agent>,
    client: Option<kube::Client>,
    Catalogs { base, in_force }: Catalogs,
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
                    cx.agent.regrade(catalog).await;
                }
                Ok(()) = keys.changed() => cx.remember(|memory| memory.fault_config = keys.borrow_and_update().clone()),
                Ok(()) = listed.changed() => set(graded, *listed.borrow_and_update()),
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

async fn keep_memory(cx: &Context<'_, impl Agent>) {
    let mut memory = cx.memory.subscribe();
    loop {
        let latest = memory.borrow_and_update().clone();
        cx.agent.save(&latest).await;
        let _ = memory.changed().await;
    }
}

/// Wakes the receivers only if the value is another.
pub(crate) fn set<T: PartialEq>(sender: &watch::Sender<T>, value: T) {
    sender.send_if_modified(|held| {
        let differs = *held != value;
        *held = value;
        differs
    });
}
