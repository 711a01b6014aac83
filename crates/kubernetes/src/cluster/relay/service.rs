//! Runs the relay: it keeps the kubelet's lists current, and steps out of the way when the agent stops.

use std::{cell::Cell, collections::BTreeSet, rc::Rc, sync::Arc, time::Duration};

use chipmedic_agent::{
    backend::{Agent, Resolved, Resources},
    config::Mode,
    update,
    view::RelayState,
};
use chipmedic_core::{DeviceView, RecoveryId, Snapshot};
use tokio::{
    sync::watch,
    task::spawn_local,
    time::{sleep, timeout},
};
use tracing::{info, warn};

use super::allocator::RelayAllocator;
use crate::{
    DeviceKey, HANDOVER,
    cluster::{Context, spec::KnownVendor},
    gate::{self, Counts, PluginView},
    plugin::{self, Health, Resource},
    relay::{Registry, Sockets, hand_back},
};

/// After a hand-back the kubelet goes on listening to the plugin too, so a list of the plugin's may replace ours.
const RELIST_EVERY: Duration = Duration::from_secs(10);
/// The scheduler is held off for this long while the plugin restarts.
const RESTARTS_WITHIN: Duration = Duration::from_secs(5);
const STREAMS_END_WITHIN: Duration = Duration::from_secs(1);

struct Relay {
    cx: Rc<Context>,
    sockets: Sockets,
    allocator: Arc<RelayAllocator>,
    offer: watch::Sender<Vec<Resource>>,
    counts: watch::Sender<Counts>,
    fences: watch::Sender<BTreeSet<RecoveryId>>,
    is_stopping: Cell<bool>,
    /// The plugin made its list during a repair, when a reset may have taken slices away for a while.
    is_outdated: Cell<bool>,
}

/// Gives the fences that are up: in the relay, or by the node's taint while the relay is down.
pub fn start(
    cx: &Rc<Context>,
    vendor: &KnownVendor,
    resources: Resources,
    agent: &mut Agent,
) -> watch::Receiver<BTreeSet<RecoveryId>> {
    let sockets = Sockets(cx.node.settings.device_plugin_dir.clone());
    // An earlier agent's taint must stay for as long as the node's status shows devices that nobody serves.
    let counts = watch::Sender::new(sockets.linked().into_iter().map(|it| (it, 0)).collect());
    let allocator = Arc::new(RelayAllocator {
        withdraws: cx.spec.mode != Mode::Observe,
        engine: cx.engine.clone(),
        holders: cx.node.holders.clone(),
        resources,
        gate: cx.node.join_gate(PluginView { counts: counts.subscribe(), announced: None }, &cx.engine),
        plugins: watch::Sender::default(),
        stale: watch::Sender::default(),
        sent: watch::Sender::default(),
        relist: watch::Sender::default(),
    });
    let (offer, fences, is_stopping, is_outdated) = Default::default();
    let relay = Rc::new(Relay {
        cx: cx.clone(),
        sockets,
        allocator,
        offer,
        counts,
        fences,
        is_stopping,
        is_outdated,
    });
    cx.relay.send_replace(Some(RelayState::NoPlugin));
    let (running, is_resource, fences) = (relay.clone(), vendor.names.is_resource, relay.fences.subscribe());
    spawn_local(async move {
        let Relay { sockets, allocator, offer, .. } = &*running;
        tokio::join!(
            Registry::new(sockets, is_resource, &allocator.plugins).follow(),
            plugin::serve(sockets.0.clone(), offer.subscribe(), allocator.clone(), Arc::default()),
            running.publish(),
            running.relist(),
            running.renew_stale_lists(),
        )
    });
    agent.on_stop.push(Box::pin(async move { relay.stop().await }));
    fences
}

impl Relay {
    async fn publish(&self) {
        let allocator = &self.allocator;
        let (mut publications, mut resources) =
            (allocator.engine.publications.clone(), allocator.resources.clone());
        let (mut plugins, mut sent) = (allocator.plugins.subscribe(), allocator.sent.subscribe());
        let (mut gates, mut tainted) = (allocator.gate.clone(), self.cx.marks.fences.subscribe());
        let (mut slices, mut listed, mut is_judged) = (BTreeSet::new(), Vec::new(), false);
        let mut inherited = self.sockets.linked();
        while !self.is_stopping.get() {
            let latest = publications.borrow_and_update().clone();
            is_judged |= latest.snapshot.has_first_verdict();
            // The slices may have changed under an earlier agent, since the plugin made its list.
            inherited.retain(|name| {
                let is_due = is_judged && allocator.plugins.borrow().contains_key(name);
                if is_due && self.has_split_device() {
                    slices.extend(allocator.keys().into_iter().filter(|key| key.resource == *name));
                }
                !is_due
            });
            self.find_stale(&mut slices);
            self.find_outdated(&mut listed, &latest.snapshot);
            if is_judged {
                update(&self.offer, allocator.offer());
            }
            self.note_state(&latest.snapshot);
            tokio::select! {
                Ok(()) = publications.changed() => {}
                Ok(()) = resources.changed() => {}
                Ok(()) = plugins.changed() => {}
                Ok(()) = sent.changed() => {}
                Ok(()) = gates.changed() => {}
                Ok(()) = tainted.changed() => {}
                else => return,
            }
        }
    }

    fn note_state(&self, snapshot: &Snapshot) {
        let allocator = &self.allocator;
        let (plugins, sent) = (allocator.plugins.borrow().clone(), allocator.sent.borrow().clone());
        let state = if plugins.is_empty() {
            RelayState::NoPlugin
        } else if plugins.keys().all(|name| sent.contains_key(name)) {
            RelayState::Up
        } else {
            RelayState::NoKubelet
        };
        let fences = match state {
            RelayState::Up if allocator.is_sent() => allocator.gate.borrow().closed_fences(snapshot),
            RelayState::Up => BTreeSet::new(),
            RelayState::NoPlugin | RelayState::NoKubelet => self.cx.marks.fences.borrow().clone(),
        };
        if *self.cx.relay.borrow() == Some(state) {
            update(&self.fences, fences);
        } else {
            // Holders that were read behind the other kind of fence are void, so this counts as a change.
            self.cx.relay.send_replace(Some(state));
            self.fences.send_replace(fences);
        }
        // Before the plugin has answered, the counts of the start stand.
        if !plugins.is_empty() {
            let unsent = plugins.into_keys().map(|name| (name, 0));
            update(&self.counts, unsent.chain(gate::counts(sent.values())).collect());
        }
    }

    /// `slices` has the listed ids that may have stood for a slice at some time.
    fn find_stale(&self, slices: &mut BTreeSet<DeviceKey>) {
        let (allocator, map) = (&self.allocator, self.allocator.resources.borrow().clone());
        slices.extend(allocator.slices().into_keys());
        if !slices.is_empty() {
            *slices = allocator.keys().into_iter().filter(|key| slices.contains(key)).collect();
        }
        let is_gone = |key: &&DeviceKey| map.resolve(&key.resource.0, &key.id.0) == Resolved::Unknown;
        update(&allocator.stale, slices.iter().filter(is_gone).cloned().collect());
    }

    fn has_split_device(&self) -> bool {
        self.allocator.resources.borrow().offers().iter().any(|it| it.slices.is_some())
    }

    /// `listed` has the ids that the plugin last listed.
    fn find_outdated(&self, listed: &mut Vec<DeviceKey>, snapshot: &Snapshot) {
        let mut keys = self.allocator.keys();
        keys.sort();
        if keys.is_empty() || keys == *listed {
            return;
        }
        if !snapshot.recovery.fences.is_empty() && (!listed.is_empty() || self.has_split_device()) {
            self.is_outdated.set(true);
        }
        *listed = keys;
    }

    /// The plugin lists its devices only when it starts, and slices may come back from a reset under new ids.
    async fn renew_stale_lists(&self) {
        let (mut stale, mut publications) =
            (self.allocator.stale.subscribe(), self.cx.engine.publications.clone());
        let mut renewed = BTreeSet::new();
        loop {
            let is_due = || {
                let is_wrong = self.is_outdated.get() || !self.allocator.stale.borrow().is_subset(&renewed);
                is_wrong && self.allocator.withdraws && !self.is_stopping.get() && self.may_restart()
            };
            if is_due() {
                self.cx.node.hold_scheduler().await;
                if is_due() {
                    renewed = self.allocator.stale.borrow().clone();
                    self.is_outdated.set(false);
                    info!("restarting the device plugin, whose list of devices is out of date");
                    if let Err(cause) = self.sockets.announce() {
                        warn!("cannot make {} anew: {cause}", self.sockets.announced().display());
                    }
                    sleep(RESTARTS_WITHIN).await;
                }
                if !self.is_stopping.get() {
                    self.cx.node.release_scheduler(&self.cx.engine.latest().snapshot).await;
                }
            }
            tokio::select! {
                Ok(()) = stale.changed() => {}
                Ok(()) = publications.changed() => {}
            }
        }
    }

    /// A plugin may exit if it starts while a device is lost or lacks its slices, and take all the others along.
    fn may_restart(&self) -> bool {
        self.are_all(|it| it.is_schedulable() && !it.checks_run.is_empty())
            && self.allocator.resources.borrow().offers().iter().all(|it| it.slices != Some(0))
    }

    /// Whether it holds for each device that the plugin may offer.
    fn are_all(&self, holds: impl Fn(&DeviceView) -> bool) -> bool {
        let (latest, map) = (self.cx.engine.latest(), self.allocator.resources.borrow().clone());
        let ours = map.devices();
        latest.snapshot.devices.iter().filter(|it| ours.contains(&it.device.info.id)).all(holds)
    }

    async fn relist(&self) {
        let mut offer = self.offer.subscribe();
        let has_unhealthy = |all: &Vec<Resource>| {
            all.iter().flat_map(|it| &it.devices).any(|it| it.health != Health::Healthy)
        };
        while offer.wait_for(has_unhealthy).await.is_ok() {
            sleep(RELIST_EVERY).await;
            self.allocator.relist.send_replace(());
        }
    }

    /// The next agent may come late, or have no relay.
    fn redirect(&self) {
        if let Err(cause) = self.sockets.redirect_to_kubelet() {
            warn!("a device plugin that restarts before the next agent will not reach the kubelet: {cause}");
        }
    }

    /// The kubelet fails every pod that it gets while it has no plugin, so the scheduler is held off first.
    async fn stop(&self) {
        let allocator = &self.allocator;
        if *self.cx.relay.borrow() != Some(RelayState::Up) {
            // By itself, the plugin would offer a withdrawn device.
            if !allocator.withdraws || self.are_all(DeviceView::is_schedulable) {
                self.redirect();
            }
            return;
        }
        self.cx.node.hold_scheduler().await;
        self.is_stopping.set(true);
        let (latest, keys) = (self.cx.engine.latest(), allocator.keys());
        let is_repairing = !latest.snapshot.recovery.fences.is_empty();
        if is_repairing || allocator.judging(|objection| keys.iter().any(|key| objection(key).is_some())) {
            return warn!("a device is withdrawn, so this node gets no new pod until an agent runs again");
        }
        self.offer.send_replace(Vec::new());
        let _ = timeout(STREAMS_END_WITHIN, allocator.sent.subscribe().wait_for(|it| it.is_empty())).await;
        sleep(HANDOVER).await;
        self.redirect();
        hand_back(&self.sockets).await;
        // The kubelet answers a registration before it has read the first list.
        sleep(HANDOVER).await;
        self.cx.node.release_scheduler(&latest.snapshot).await;
    }
}
