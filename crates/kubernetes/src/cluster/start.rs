//! Starts the outputs.

use std::{cell::RefCell, collections::BTreeSet, rc::Rc, sync::Arc};

use chipmedic_agent::{Clock, backend::Agent, config::Mode};
use chipmedic_core::{Snapshot, Update, WaitingOn};
use futures_util::{StreamExt, stream::FuturesUnordered};
use jiff::Timestamp;
use kube::Client;
use tokio::{sync::watch, task::spawn_local};

use super::{
    Context, allocations, conditions,
    dra_view::Dra,
    drain, dropped,
    events::{self, Memory},
    plugin::GpuAllocator,
    pod_conditions::{self, FailureRule},
    recent_pods::{self, RecentPods},
    relay, report,
    spec::{ClusterSpec, DevicesOf, FenceKind},
    struck_pods,
    taint::Taint,
};
use crate::{
    DeviceKey, NodeContext, Pod, PodName, evictions,
    node::{
        self, OwnNode,
        conditions::Report,
        marks::{self, Confirmed, DesiredMarks, Taints},
    },
};

pub fn start(
    spec: ClusterSpec,
    node: Rc<NodeContext>,
    memory: Memory,
    other_devices: Vec<DevicesOf>,
    rule: FailureRule,
    agent: &mut Agent,
) {
    let resources = spec
        .vendors
        .iter()
        .filter_map(|it| Some((it.clone(), agent.resources.get(&it.id)?.clone())))
        .collect();
    let (dra, engine, relay) = (Dra::new(&spec, &node), agent.engine.clone(), agent.relay.clone());
    let cx = Rc::new(Context { spec, node, engine, resources, marks: Confirmed::default(), dra, relay });
    for (vendor, resources) in cx.resources.clone() {
        let fences = match cx.spec.fence {
            _ if cx.spec.relays => relay::start(&cx, &vendor, resources.clone(), agent),
            Some(FenceKind::Plugin(injection)) => {
                GpuAllocator::start(&cx, &agent.host, vendor.plugin, resources.clone(), injection)
            }
            Some(FenceKind::Taint) => cx.marks.fences.subscribe(),
            None => watch::channel(BTreeSet::new()).1,
        };
        let fences = cx.fence_claims_too(fences);
        cx.spawn(async move |cx| allocations::tell_while_needed(cx, &vendor, resources, fences).await);
    }
    if !cx.watches_rival() {
        cx.spawn(async |cx| dropped::forget(cx).await);
    }
    let recent_pods = name_pods(&cx.node, Some(cx.clone()), other_devices, rule, agent);
    let Some(client) = cx.node.client.clone() else { return };
    cx.start_on_node(client.clone(), agent.host.clock);
    if cx.spec.repairs() {
        let own_pod = cx
            .spec
            .pod_name
            .clone()
            .map(|name| PodName { namespace: client.default_namespace().into(), name });
        cx.spawn(async |cx| drain::tell(cx, own_pod).await);
        let client = client.clone();
        cx.spawn(async |cx| cx.evict(client).await);
    }
    if cx.spec.reports {
        cx.spawn(async move |cx| events::publish(cx, client, memory, &recent_pods).await);
    }
}

/// Follows who holds which device, and names the pods that a fault hits. A drop-in has no `outputs`.
pub fn name_pods(
    node: &Rc<NodeContext>,
    outputs: Option<Rc<Context>>,
    other_devices: Vec<DevicesOf>,
    rule: FailureRule,
    agent: &mut Agent,
) -> Rc<RefCell<RecentPods>> {
    let (shared, (changed, changes)) = (Rc::<RefCell<RecentPods>>::default(), watch::channel(()));
    let failed = struck_pods::follow(agent, shared.clone(), changes, rule);
    let sets_condition = outputs.as_ref().is_some_and(|it| it.spec.sets_pod_condition);
    if let Some(client) = node.client.clone().filter(|_| sets_condition) {
        spawn_local(pod_conditions::keep(client, failed, node.pods.clone()));
    }
    let (mut pods, mut tables, has_api) =
        (node.pods.clone(), node.holders.subscribe(), node.client.is_some());
    let mut resources = outputs.as_ref().map(|it| it.resources.clone()).unwrap_or_default();
    let mut claims = outputs.as_ref().map_or_else(|| watch::channel(()).1, |it| it.dra.changes());
    let devices_of = move |pod: &Pod, held: &[&DeviceKey]| {
        let others = other_devices.iter().flat_map(|it| it(pod, held)).map(|id| (id, None));
        others.chain(outputs.iter().flat_map(|it| it.devices_of(pod, held))).collect()
    };
    let recent = shared.clone();
    spawn_local(async move {
        loop {
            let (table, now) = (tables.borrow_and_update().clone(), Timestamp::now());
            let (here, table) = if has_api {
                (pods.borrow_and_update().clone(), table)
            } else {
                recent_pods::by_name_alone(&table)
            };
            recent.borrow_mut().update(&here, &table, &devices_of, now);
            changed.send_replace(());
            let mut maps: FuturesUnordered<_> = resources.iter_mut().map(|(_, it)| it.changed()).collect();
            tokio::select! {
                Ok(()) = pods.changed() => {}
                Ok(()) = tables.changed() => {}
                Ok(()) = claims.changed() => {}
                Some(Ok(())) = maps.next() => {}
                else => return,
            }
        }
    });
    shared
}

impl Context {
    /// This runs in every mode, since an earlier run may have left marks.
    fn start_on_node(self: &Rc<Self>, client: Client, clock: Clock) {
        let node = Arc::new(OwnNode::new(client.clone(), self.node.settings.node_name.clone()));
        self.start_dra(client, node.clone());
        let (cx, mut taint) =
            (self.clone(), Taint::new(self.spec.vendors.iter().map(|it| it.id.clone()).collect()));
        let desired_marks =
            self.taint_if_needed(self.derive(move |snapshot| cx.desired_marks(snapshot, &mut taint)));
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
        if self.watches_rival() {
            let node = node.clone();
            self.spawn(async move |cx| dropped::watch(cx, &node, clock).await);
        }
        let labelled = node.clone();
        self.spawn(async move |cx| super::maintenance::follow(cx, &labelled).await);
        let (marked, described, ordered) = (node.clone(), node.clone(), node.clone());
        self.spawn(async move |cx| marks::keep(&marked, desired_marks, &cx.marks).await);
        self.spawn(async move |cx| node::orders::serve(&ordered, cx).await);
        spawn_local(async move { node::conditions::keep(&described, reports).await });
        spawn_local(async move { node.follow().await });
    }

    /// Whether the vendor's own plugin decides which devices the kubelet is offered, and we can see that.
    fn watches_rival(&self) -> bool {
        let is_ours = self.spec.relays || matches!(self.spec.fence, Some(FenceKind::Plugin(_)));
        !is_ours && !self.resources.is_empty() && self.node.client.is_some()
    }

    /// Until the node has been read, no client is known to have its label.
    async fn tell_pausable(&self, node: &OwnNode) {
        let (mut nodes, mut told) = (node.subscribe(), None);
        loop {
            let node = nodes.borrow_and_update().clone();
            let programs = node.map(|it| self.spec.pausable_programs(&it)).unwrap_or_default();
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
        tokio::join!(evictions::keep(&client, wanted, self.node.pods.clone(), &sender), tell);
    }

    fn desired_marks(&self, snapshot: &Snapshot, taint: &mut Taint) -> DesiredMarks {
        let (spec, recovery) = (&self.spec, &snapshot.recovery);
        let (taint, fences) = match spec.fence {
            Some(_) => (taint.desired(snapshot), recovery.fences.clone()),
            None => (Taints::No, BTreeSet::new()),
        };
        let is_pausing = spec.pauses_operator && recovery.pauses_clients;
        let clients = spec.operator_clients().filter(|it| !self.spares_dra_driver(it, snapshot));
        let pauses = clients.filter(|_| is_pausing).map(|it| it.label).collect();
        let mut waits = snapshot.devices.iter().filter_map(|it| it.waiting_on.as_ref()).peekable();
        let is_braked = waits.peek().is_some() && waits.all(|on| matches!(on, WaitingOn::Brake(_)));
        // Whoever works on the node found it cordoned, and relies on that.
        let keeps_cordon = snapshot.doubts_state() || snapshot.maintenance.is_some();
        let cordon = recovery.reboot.map(|reboot| reboot.id);
        let keeps_repair_taint =
            spec.mode != Mode::Observe && (spec.fence != Some(FenceKind::Taint) || spec.has_other_plugin);
        let keeps_repair_taint = keeps_repair_taint || spec.relays || recovery.plugin_restart.is_some();
        DesiredMarks { taint, keeps_repair_taint, fences, cordon, keeps_cordon, pauses, is_braked }
    }
}
