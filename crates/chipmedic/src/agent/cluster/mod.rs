//! Joins the engine to Kubernetes under `run`. Each output is a task of its own.

mod allocations;
pub mod conditions;
mod drain;
mod event_builder;
mod events;
mod orders;
mod outages;
mod plugin;
mod recent_pods;
mod report;
mod roster;
pub mod summary;
mod taint;
mod wording;

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use chipmedic_core::{RecoveryId, Snapshot, Update, WaitingOn};
use chipmedic_kubernetes::{
    PodName, Pods, evictions,
    holders::Holders,
    node::{
        self, OwnNode,
        conditions::Report,
        marks::{self, Confirmed, DesiredMarks, Taints},
    },
    pods::{self, FreshPods},
    update,
};
use chipmedic_nvidia::{hardware::Hardware, kubelet};
use jiff::Timestamp;
use kube::Client;
use tokio::{sync::watch, task::spawn_local};

pub use self::{
    conditions::KINDS as CONDITIONS, events::Memory, outages::WINDOW_DAYS as OUTAGE_DAYS, plugin::Injection,
};
use self::{plugin::GpuAllocator, roster::GpuIndex, taint::Taint};
use super::engine::EngineHandle;
use crate::config::Mode;

pub struct ClusterSpec {
    pub device_plugin_dir: PathBuf,
    pub pod_resources_socket: PathBuf,
    /// The agent's own, if it runs in one.
    pub pod_name: Option<String>,
    /// On first use, the history from before this is not told.
    pub began: Timestamp,
    pub mode: Mode,
    pub is_simulated: bool,
    pub reports: bool,
    pub gpu_fence: Option<GpuFence>,
    pub repairs: bool,
    pub pauses_operator: bool,
}

/// What keeps new pods off a GPU that is withdrawn.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GpuFence {
    Plugin(Injection),
    Taint,
}

pub struct Wiring {
    pub client: Option<Client>,
    pub node_name: String,
    pub engine: EngineHandle,
    pub gpus: watch::Receiver<Option<Arc<Hardware>>>,
    pub memory: Memory,
}

/// What the tasks share.
struct Context {
    spec: ClusterSpec,
    client: Option<Client>,
    node_name: String,
    engine: EngineHandle,
    pods: watch::Receiver<Arc<Pods>>,
    holders: Holders,
    roster: watch::Receiver<GpuIndex>,
    marks: Confirmed,
}

impl ClusterSpec {
    pub fn start(self, wiring: Wiring) {
        let Wiring { client, node_name, engine, gpus, memory } = wiring;
        let reports = self.reports && client.is_some();
        let tells_allocations = self.repairs && self.gpu_fence.is_some();
        let pods = client.clone().filter(|_| reports || self.repairs).map_or_else(pods::none, |client| {
            let start = if self.repairs { pods::Start::Fresh } else { pods::Start::FromCache };
            let (pods, watch) = pods::watch(client, &node_name, start);
            spawn_local(watch);
            pods
        });
        let checkpoint_dir = (tells_allocations && client.is_none()).then(|| self.device_plugin_dir.clone());
        let cx = Arc::new(Context {
            holders: Holders::new(self.pod_resources_socket.clone(), pods.clone(), checkpoint_dir),
            roster: roster::follow(&engine, gpus),
            marks: Confirmed::default(),
            spec: self,
            client,
            node_name,
            engine,
            pods,
        });
        if reports || tells_allocations {
            cx.spawn(async |cx| cx.holders.follow().await);
        }
        let fences = match cx.spec.gpu_fence {
            Some(GpuFence::Plugin(injection)) => GpuAllocator::start(&cx, injection),
            _ => cx.marks.fences.subscribe(),
        };
        if tells_allocations {
            cx.spawn(async |cx| allocations::tell(cx, fences).await);
        }
        let Some(client) = cx.client.clone() else { return };
        cx.start_on_node(client.clone());
        if cx.spec.repairs {
            let own_pod = cx
                .spec
                .pod_name
                .clone()
                .map(|name| PodName { namespace: client.default_namespace().into(), name });
            cx.spawn(async |cx| drain::tell(cx, own_pod).await);
            let client = client.clone();
            cx.spawn(async |cx| cx.evict(client).await);
        }
        if reports {
            cx.spawn(async |cx| events::publish(cx, client, memory).await);
        }
    }
}

impl Context {
    fn spawn(self: &Arc<Self>, task: impl AsyncFnOnce(&Context) + 'static) {
        let cx = self.clone();
        spawn_local(async move { task(&cx).await });
    }

    /// A part of the snapshot, whose receiver wakes only when that part changes.
    fn derive<T: PartialEq + 'static>(
        &self,
        mut part: impl FnMut(&Snapshot) -> T + 'static,
    ) -> watch::Receiver<T> {
        let mut publications = self.engine.publications.clone();
        let first = publications.borrow_and_update().clone();
        let (sender, receiver) = watch::channel(part(&first.snapshot));
        spawn_local(async move {
            while publications.changed().await.is_ok() {
                let latest = publications.borrow_and_update().clone();
                update(&sender, part(&latest.snapshot));
            }
        });
        receiver
    }

    fn fresh_pods(&self) -> FreshPods {
        FreshPods::new(self.client.clone(), self.node_name.clone(), self.pods.clone())
    }

    /// In every mode, since an earlier run may have left marks.
    fn start_on_node(self: &Arc<Self>, client: Client) {
        let node = Arc::new(OwnNode::new(client, self.node_name.clone()));
        let (cx, mut taint) = (self.clone(), Taint::default());
        let desired_marks = self.derive(move |snapshot| cx.spec.marks(snapshot, &mut taint));
        let reports = if self.spec.reports {
            let (sender, reports) = watch::channel(Report::default());
            self.spawn(async |cx| report::compose(cx, sender).await);
            reports
        } else {
            self.derive(|_| Report { conditions: conditions::none(), summary: None })
        };
        if self.spec.pauses_operator {
            let node = node.clone();
            self.spawn(async move |cx| cx.tell_pausable(&node).await);
        }
        let (marked, described, ordered) = (node.clone(), node.clone(), node.clone());
        self.spawn(async move |cx| marks::keep(&marked, desired_marks, &cx.marks).await);
        self.spawn(async move |cx| node::orders::serve(&ordered, cx).await);
        spawn_local(async move { node::conditions::keep(&described, reports).await });
        spawn_local(async move { node.follow().await });
    }

    /// Until the node has been read, no client is known to have its label.
    async fn tell_pausable(&self, node: &OwnNode) {
        let (mut nodes, mut told) = (node.subscribe(), None);
        loop {
            let node = nodes.borrow_and_update().clone();
            let programs =
                kubelet::stopped_by(|label| node.as_ref().is_some_and(|it| marks::can_pause(it, label)));
            if told.replace(programs.clone()).as_ref() != Some(&programs) {
                self.engine.update(Update::Pausable(programs)).await;
            }
            if nodes.changed().await.is_err() {
                return;
            }
        }
    }

    async fn evict(&self, client: Client) {
        let wanted = self.derive(|snapshot| snapshot.recovery.evictions.clone());
        let (sender, mut refusals) = watch::channel(evictions::Refusals::new());
        let tell = async {
            while refusals.changed().await.is_ok() {
                let latest = refusals.borrow_and_update().clone();
                self.engine.update(Update::Refusals(latest)).await;
            }
        };
        tokio::join!(evictions::keep(&client, wanted, self.pods.clone(), &sender), tell);
    }
}

impl ClusterSpec {
    fn marks(&self, snapshot: &Snapshot, taint: &mut Taint) -> DesiredMarks {
        let recovery = &snapshot.recovery;
        let (taint, fences) = match self.gpu_fence {
            Some(GpuFence::Taint) => (taint.desired(snapshot), recovery.fences.clone()),
            _ => (Taints::No, BTreeSet::<RecoveryId>::new()),
        };
        let pauses =
            if self.pauses_operator && recovery.pauses_clients { kubelet::OPERATOR_CLIENTS } else { &[] };
        let mut waits = snapshot.devices.iter().filter_map(|it| it.waiting_on.as_ref()).peekable();
        let is_braked = waits.peek().is_some() && waits.all(|on| matches!(on, WaitingOn::Brake(_)));
        let (cordon, keeps_cordon) = (recovery.reboot.map(|reboot| reboot.id), snapshot.doubts_state());
        let keeps_repair_taint = self.repairs && self.gpu_fence != Some(GpuFence::Taint);
        DesiredMarks { taint, keeps_repair_taint, fences, cordon, keeps_cordon, pauses, is_braked }
    }
}
