//! The one service that has MindCluster's fault tables and, where it serves the kubelet, its outputs.

use std::{cell::OnceCell, rc::Rc, sync::Arc};

use chipmedic_agent::{
    backend::{Agent, Service},
    store::Store,
    usage,
};
use chipmedic_ascend::{
    backend::{Npus, SetDiePolicy},
    dcmi::DiePolicy,
    hardware::Hardware,
};
use chipmedic_core::Catalog;
use chipmedic_kubernetes::{NodeContext, gate};
use futures_util::future::LocalBoxFuture;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::Notify,
    task::spawn_local,
};
use tracing::warn;

use super::{die_policy, vnpu_worker};
use crate::{
    DOCUMENT, HotReset, Memory, Options,
    faults::{self, Catalogs},
    service::Outputs,
};

pub struct MindclusterService {
    pub options: Options,
    pub npus: Npus,
    /// None where the kubelet is not served.
    pub node: Option<Rc<OnceCell<Rc<NodeContext>>>>,
    /// None leaves the driver's setting alone.
    pub die_policy: Option<DiePolicy>,
    pub memory: Memory,
    pub catalogs: Option<Catalogs>,
}

impl MindclusterService {
    fn node(&self) -> Option<Rc<NodeContext>> {
        self.node.as_ref()?.get().cloned()
    }
}

impl Service for MindclusterService {
    fn connect(&mut self) -> LocalBoxFuture<'_, anyhow::Result<()>> {
        Box::pin(async {
            if self.options.publish && self.node().is_some_and(|node| node.client.is_none()) {
                const CAUSE: &str =
                    "there is no Kubernetes API: this is not a pod, and KUBECONFIG is not set";
                if self.options.volcano {
                    return Err(usage(format!("Volcano cannot be served, since {CAUSE}")));
                }
                warn!("only the kubelet is served, since {CAUSE}");
                self.options.publish = false;
            }
            Ok(())
        })
    }

    fn load(&mut self, store: &Store, catalog: &mut Catalog) -> anyhow::Result<()> {
        self.memory = store.load(&DOCUMENT)?;
        if !self.options.publish || self.node.is_none() {
            self.memory.fault_config.clear();
        }
        self.catalogs =
            Some(faults::apply_tables(&self.options.config_dir, &self.memory.fault_config, catalog));
        Ok(())
    }

    fn start(self: Box<Self>, agent: &mut Agent) -> anyhow::Result<()> {
        let (node, engine) = (self.node(), agent.engine.clone());
        let Self { options, npus, die_policy, memory, catalogs: Some(catalogs), .. } = *self else {
            return Ok(());
        };
        let Some(node) = node else {
            spawn_local(faults::follow_files(engine, options.config_dir, catalogs, npus.hints));
            return Ok(());
        };
        let hardware = agent.hardware::<Hardware>(&chipmedic_ascend::source());
        if let Some(policy) = die_policy {
            let request = SetDiePolicy(npus.settings.clone(), policy);
            spawn_local(die_policy::set(request, agent.host.clone(), engine.clone(), hardware.clone()));
        }
        // Upstream's DaemonSet does not tolerate the repair taint, so our next pod could not come to lift it.
        if let Some(client) = node.client.clone().filter(|_| options.hot_reset != HotReset::Off) {
            agent.on_stop.push(Box::pin(gate::lift_taint_now(client, options.node_name.clone())));
        }
        let (mut hangups, reregister) = (signal(SignalKind::hangup())?, Arc::new(Notify::new()));
        let outputs = Outputs {
            options: Arc::new(options),
            catalogs,
            memory,
            vnpu_driver: vnpu_worker::start(npus.settings, hardware.clone(), agent),
            hardware,
            switches: npus.switches.subscribe(),
            hints: npus.hints,
            reregister: reregister.clone(),
        };
        spawn_local(async move {
            while hangups.recv().await.is_some() {
                reregister.notify_one();
            }
        });
        let stop = agent.stop.clone();
        spawn_local(
            async move { outputs.run(engine, &node).await.map_err(|cause| stop.send(Err(usage(cause)))) },
        );
        Ok(())
    }
}
