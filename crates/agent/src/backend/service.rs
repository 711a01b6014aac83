//! A part of the agent that a backend or an output adds, and what it is given at the start.

use std::{any::Any, collections::BTreeMap, path::PathBuf, rc::Rc, sync::Arc, time::Duration};

use chipmedic_core::{BootId, Catalog, Snapshot, SourceName, Vendor};
use futures_util::future::LocalBoxFuture;
use prometheus_client::registry::Registry;
use serde::de::DeserializeOwned;
use tokio::sync::{mpsc, watch};

use super::{Examination, Findings, Resources};
use crate::{
    Host,
    child::Worker,
    config::Mode,
    engine::EngineHandle,
    evidence::Recorder,
    repair::{OpRunner, ResetSettings, Route},
    sources::{ProbeHandle, Supervisor},
    store::Store,
    view::{AgentInfo, ConfigState, HookErrors, RelayState},
    workloads::Workloads,
};

/// The steps are taken in the order in which they stand here. `check` and `doctor` take only `load` and
/// `watch`, so those two must not act on the node or the cluster.
pub trait Service: Any {
    /// Binds ports and finds servers. An error stops the start before any state is written.
    fn connect(&mut self) -> LocalBoxFuture<'_, anyhow::Result<()>> {
        Box::pin(async { Ok(()) })
    }

    /// Reads its stored documents, and adds its grades.
    fn load(&mut self, _store: &Store, _catalog: &mut Catalog) -> anyhow::Result<()> {
        Ok(())
    }

    /// Spawns the tasks that only help to judge the devices, and puts filters on probes.
    fn watch(&mut self, _agent: &mut Agent) {}

    /// Spawns the tasks that report or repair, with `spawn_local`. None of them may block.
    fn start(self: Box<Self>, agent: &mut Agent) -> anyhow::Result<()>;

    /// A source that starts late, and that a verdict on this snapshot should wait for.
    fn awaited_source(&self, _snapshot: &Snapshot) -> Option<SourceName> {
        None
    }

    /// Tries out what the service would need, and changes nothing.
    fn doctor(&self, _examination: &Examination, _findings: &mut Findings) {}
}

/// Adds series to `/metrics` that the snapshot does not have, such as another program's.
pub type ForeignMetrics = Box<dyn Fn(&mut Registry) + Send + Sync>;

/// Says why `/readyz` must fail, if it must.
pub type ReadinessCheck = Box<dyn Fn(&Snapshot) -> Option<String> + Send + Sync>;

/// The agent while it starts.
pub struct Agent {
    pub engine: EngineHandle,
    pub evidence: Rc<Recorder>,
    pub host: Host,
    pub state_dir: PathBuf,
    pub node_name: String,
    pub mode: Mode,
    pub boot: BootId,
    pub stale_after: Duration,
    pub info: AgentInfo,
    /// These run once every service has started.
    pub probes: Vec<Supervisor>,
    pub resources: BTreeMap<Vendor, Resources>,
    pub workloads: Workloads,
    pub foreign_metrics: Vec<ForeignMetrics>,
    pub readiness_checks: Vec<ReadinessCheck>,
    /// `status` shows this field and the next two.
    pub config_state: watch::Sender<ConfigState>,
    pub hook_errors: watch::Sender<HookErrors>,
    pub relay: watch::Sender<Option<RelayState>>,
    /// Stops the agent with this outcome.
    pub stop: mpsc::UnboundedSender<anyhow::Result<()>>,
    /// Cleanup that runs after the engine has stopped.
    pub on_stop: Vec<LocalBoxFuture<'static, ()>>,
    pub(crate) routes: BTreeMap<SourceName, Route>,
}

impl Agent {
    pub fn probe(&mut self, source: &SourceName) -> Option<&mut Supervisor> {
        self.probes.iter_mut().find(|it| it.spec.source == *source)
    }

    /// Follows a source's description of the hardware. It stays None if the source is not in use.
    pub fn hardware<T: DeserializeOwned + 'static>(
        &mut self,
        source: &SourceName,
    ) -> watch::Receiver<Option<Arc<T>>> {
        self.probe(source).map_or_else(|| watch::channel(None).1, |probe| probe.handle.hardware())
    }

    /// The handles of those of the sources that are in use.
    pub fn probe_handles(&self, sources: &[SourceName]) -> Vec<ProbeHandle> {
        self.probes.iter().map(|it| &it.handle).filter(|it| sources.contains(&it.source)).cloned().collect()
    }

    /// Takes over the core's operations on the devices of these sources. The first describes the hardware.
    pub fn op_runner<S: ResetSettings + 'static>(
        &mut self,
        sources: &[SourceName],
        settings: S,
        deadline: Duration,
    ) -> OpRunner<S> {
        let ((sender, ops), probes) = (mpsc::unbounded_channel(), self.probe_handles(sources));
        let describer = probes.iter().find(|it| Some(&it.source) == sources.first());
        let runner = OpRunner {
            ops,
            worker: Worker::new(&self.host, "nothing is reset"),
            settings,
            deadline,
            host: self.host.clone(),
            state_dir: self.state_dir.clone(),
            engine: self.engine.clone(),
            description: describer.map_or_else(|| watch::channel(None).1, |it| it.description.subscribe()),
            evidence: self.evidence.clone(),
            waits: Default::default(),
        };
        let route = |source: &SourceName| {
            (
                source.clone(),
                Route { ops: Some(sender.clone()), survey: Some(runner.survey()), probes: probes.clone() },
            )
        };
        self.routes.extend(sources.iter().map(route));
        runner
    }
}
