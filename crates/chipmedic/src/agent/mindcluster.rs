//! Joins the MindCluster outputs to the engine, and to what the Ascend probe says of the hardware.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use chipmedic_core::{Catalog, Event, EventId, Input, Publication, Update};
use chipmedic_kubernetes::gate;
use chipmedic_mindcluster::{
    Agent, Catalogs, Hints, HotReset, Memory, Options, Service, Switches, UnsupportedOptions, VnpuDriver,
    faults,
};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::{Notify, oneshot, watch},
    task::spawn_local,
};
use tracing::warn;

use super::{engine::EngineHandle, npus::Described};
use crate::store::{Document, Store};

/// The outputs, with all that can fail done before the engine starts.
pub struct Prepared {
    options: Options,
    client: Option<kube::Client>,
    memory: Memory,
    catalogs: Catalogs,
}

/// Puts MindCluster's fault tables into the catalog. `keys` are its ConfigMap's last good ones.
pub fn apply_tables(config_dir: &Path, keys: &BTreeMap<String, String>, catalog: &mut Catalog) -> Catalogs {
    // The outputs get none of the operator's grades, which a reload may change.
    let own_grades = catalog.replace_own_grades(Default::default());
    let in_force = faults::from_files(config_dir, catalog, keys);
    let base = std::mem::replace(catalog, in_force.clone());
    catalog.replace_own_grades(own_grades);
    Catalogs { base, in_force }
}

impl Prepared {
    /// Puts MindCluster's fault configuration into the catalog.
    pub async fn new(mut options: Options, store: &Store, catalog: &mut Catalog) -> anyhow::Result<Self> {
        // The kubelet alone does not list every holder, and cannot tell the scheduler ahead of time.
        let uses_api = options.publish || options.hot_reset != HotReset::Off;
        let client = if uses_api { chipmedic_kubernetes::connect().await? } else { None };
        if options.publish && client.is_none() {
            const CAUSE: &str = "there is no Kubernetes API: this is not a pod, and KUBECONFIG is not set";
            if options.volcano {
                return Err(crate::usage::usage(format!("Volcano cannot be served, since {CAUSE}")));
            }
            warn!("only the kubelet is served, since {CAUSE}");
            options.publish = false;
        }
        let mut memory: Memory = store.load(Document::Mindcluster)?;
        if !options.publish {
            memory.fault_config.clear();
        }
        let catalogs = apply_tables(&options.config_dir, &memory.fault_config, catalog);
        Ok(Self { options, client, memory, catalogs })
    }

    /// For a stop: upstream's DaemonSet does not tolerate the taint, so our next pod could not come to lift it.
    pub fn taint_lifter(&self) -> Option<impl Future<Output = ()> + use<>> {
        let client = self.client.clone().filter(|_| self.options.hot_reset != HotReset::Off)?;
        Some(gate::lift_taint_now(client, self.options.node_name.clone()))
    }

    /// The receiver hears if the options turn out not to fit the node.
    pub fn start(
        self,
        engine: EngineHandle,
        hardware: Described,
        switches: watch::Receiver<Switches>,
        hints: Hints,
        vnpu_driver: VnpuDriver,
    ) -> anyhow::Result<oneshot::Receiver<UnsupportedOptions>> {
        let (mut hangups, reregister) = (signal(SignalKind::hangup())?, Arc::new(Notify::new()));
        let Self { options, client, memory, catalogs } = self;
        let service = Service {
            options,
            catalogs,
            memory,
            hardware,
            switches,
            hints,
            vnpu_driver,
            reregister: reregister.clone(),
        };
        spawn_local(async move {
            while hangups.recv().await.is_some() {
                reregister.notify_one();
            }
        });
        let (sender, unsupported) = oneshot::channel();
        spawn_local(async move {
            service.run(&engine, client).await.map_err(|unsupported| sender.send(unsupported))
        });
        Ok(unsupported)
    }
}

impl Agent for EngineHandle {
    fn publications(&self) -> watch::Receiver<Arc<Publication>> {
        self.publications.clone()
    }

    async fn tell(&self, input: Input) {
        self.input(&chipmedic_ascend::source(), input).await;
        self.settle().await;
    }

    async fn update(&self, update: Update) {
        EngineHandle::update(self, update).await;
        self.settle().await;
    }

    async fn regrade(&self, catalog: Catalog) {
        EngineHandle::regrade(self, catalog).await;
    }

    async fn events(&self, after: EventId, until: EventId, limit: usize) -> Vec<(EventId, Event)> {
        self.events_for_output(after, until, limit).await
    }

    async fn save(&self, memory: &Memory) {
        EngineHandle::save(self, Document::Mindcluster, memory).await;
    }
}
