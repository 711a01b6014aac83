//! Starts what `run` has around the node: the cluster, the fleet's brake, the hooks and the reboot.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use chipmedic_kubernetes::brake::{self, Brake};
use chipmedic_nvidia::hardware::Hardware;
use tokio::{sync::watch, task::spawn_local};
use tracing::warn;

use super::{
    cluster::{self, ClusterSpec, Wiring},
    engine::EngineHandle,
    hooks::{self, HookSpec, Hooks},
    reboot::RebootSpec,
};
use crate::{
    host::Host,
    store::{Document, Store},
};

#[derive(Default)]
pub struct Integrations {
    /// If not, it is only for reports, and a client that cannot be set up stops no start.
    pub needs_api: bool,
    pub cluster: Option<ClusterSpec>,
    pub brake: Option<brake::Settings>,
    pub hooks: Option<HookSpec>,
    pub reboot: Option<RebootSpec>,
}

/// With all that can fail done before the engine starts.
pub struct Prepared {
    spec: Integrations,
    client: Option<kube::Client>,
    of_cluster: cluster::Memory,
    of_hooks: hooks::Memory,
    hook_lock: PathBuf,
}

impl Integrations {
    pub async fn prepare(self, store: &Store, state_dir: &Path) -> anyhow::Result<Prepared> {
        let uses_api = self.cluster.is_some() || self.brake.is_some();
        let client = match if uses_api { chipmedic_kubernetes::connect().await } else { Ok(None) } {
            Err(cause) if !self.needs_api => {
                warn!("nothing is reported to Kubernetes: {cause}");
                None
            }
            client => client?,
        };
        Ok(Prepared {
            client,
            of_cluster: store.load(Document::Kubernetes)?,
            of_hooks: store.load(Document::Hooks)?,
            hook_lock: state_dir.join("hooks.lock"),
            spec: self,
        })
    }
}

impl Prepared {
    pub fn start(
        self,
        node_name: &str,
        host: &Host,
        engine: &EngineHandle,
        gpus: watch::Receiver<Option<Arc<Hardware>>>,
        hook_errors: watch::Sender<crate::view::HookErrors>,
    ) {
        let Self { spec, client, of_cluster, of_hooks, hook_lock } = self;
        let name = || node_name.to_owned();
        if let Some((settings, client)) = spec.brake.zip(client.clone()) {
            spawn_local(super::brake::follow(
                Brake::new(client, settings, name()),
                engine.clone(),
                host.clock,
            ));
        }
        if let Some(hooks) = spec.hooks {
            spawn_local(
                Hooks::new(hooks, name(), engine.clone(), host.clock, of_hooks)
                    .follow(hook_lock, hook_errors),
            );
        }
        if let Some(reboot) = spec.reboot {
            spawn_local(reboot.follow(name(), engine.clone()));
        }
        if let Some(cluster) = spec.cluster {
            let engine = engine.clone();
            cluster.start(Wiring { client, node_name: name(), engine, gpus, memory: of_cluster });
        }
    }
}
