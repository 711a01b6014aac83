//! Takes sound devices out of service in two steps: the scheduler is told, and only then does the device
//! plugin refuse them. The kubelet fails a pod for good if it was bound for a device that is refused.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use chipmedic_core::{DeviceView, Devices, Mark, Publication, RecoveryId, SchedulingHold, Snapshot, Vendor};
use k8s_openapi::api::core::v1::Node;
use kube::Client;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use crate::{
    Error, Pod, ResourceName,
    error::within,
    names::REPAIR_TAINT,
    node::{OwnNode, marks::has_taint},
    plugin::{Health, Resource},
    pods::FreshPods,
    retry::Retry,
    update,
};

/// From our write to the last binding that was decided without it. Under Volcano, ClusterD takes up to a
/// second to pass it on, and the scheduling cycle that is under way another.
pub const HEARD_WITHIN: Duration = Duration::from_secs(5);
/// A drop-in's role may not watch the node.
const NODE_POLL: Duration = Duration::from_secs(1);
/// The kubelet updates the node every 10 s by default. One that does not must not keep the node tainted.
const ALLOCATABLE_WITHIN: Duration = Duration::from_secs(60);
/// After a reset call, a stopping agent has only 10 s of its grace period left.
const HOLD_WITHIN: Duration = Duration::from_secs(7);
const LIFT_ON_STOP_WITHIN: Duration = Duration::from_secs(3);

/// How many devices the kubelet is offered, of each resource that a scheduler counts by the node's status.
pub type Counts = BTreeMap<ResourceName, usize>;

pub fn counts<'a>(resources: impl IntoIterator<Item = &'a Resource>) -> Counts {
    let healthy = |it: &Resource| it.devices.iter().filter(|device| device.health == Health::Healthy).count();
    resources.into_iter().map(|it| (it.name.clone(), healthy(it))).collect()
}

/// What a device plugin may refuse so far.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Gate {
    /// Without an API server no scheduler can be told, so a device is refused at once.
    #[default]
    Direct,
    Staged {
        /// The devices that the scheduler may still be counting on.
        offered: Devices,
        /// The fences that the scheduler has heard of.
        heard: BTreeSet<RecoveryId>,
    },
}

impl Gate {
    /// What is out of service at the start was never offered by this run, and is refused at once.
    pub fn staged() -> Self {
        Self::Staged { offered: Devices::new(), heard: BTreeSet::new() }
    }

    /// Whether the device must still be given out, although the core has taken it out of service.
    pub fn spares(&self, view: &DeviceView) -> bool {
        matches!(self, Self::Staged { offered, .. } if offered.contains(&view.device.info.id))
            && is_out_for_a_repair(view)
    }

    pub fn spared(&self, snapshot: &Snapshot) -> Devices {
        snapshot.devices.iter().filter(|it| self.spares(it)).map(|it| it.device.info.id.clone()).collect()
    }

    /// The fences that the scheduler has heard of, and whose devices are all refused.
    pub fn closed_fences(&self, snapshot: &Snapshot) -> BTreeSet<RecoveryId> {
        match self {
            Self::Direct => snapshot.recovery.fences.clone(),
            Self::Staged { heard, .. } if self.spared(snapshot).is_empty() => {
                heard & &snapshot.recovery.fences
            }
            Self::Staged { .. } => BTreeSet::new(),
        }
    }

    /// Catches up with the snapshot, and returns what the scheduler has yet to hear.
    fn follow(&mut self, snapshot: &Snapshot) -> Unheard {
        let spared = self.spared(snapshot);
        let Self::Staged { offered, heard } = self else { return Unheard::default() };
        let has_sound_slices =
            |it: &DeviceView| it.faulty_slices().is_some() && it.hold < Some(SchedulingHold::Fenced);
        let in_service = snapshot.devices.iter().filter(|it| it.is_schedulable() || has_sound_slices(it));
        *offered = in_service.map(|it| it.device.info.id.clone()).chain(spared.clone()).collect();
        *heard = &*heard & &snapshot.recovery.fences;
        Unheard { devices: spared, fences: &snapshot.recovery.fences - heard }
    }

    fn close(&mut self, told: &Unheard) {
        if let Self::Staged { offered, heard } = self {
            *offered = &*offered - &told.devices;
            heard.extend(&told.fences);
        }
    }
}

/// A device with a fault of its own is no use to a pod, and one that is tolerated is in its job's hands.
pub fn is_out_for_a_repair(view: &DeviceView) -> bool {
    if view.faulty_slices().is_some() {
        // Its other slices are sound.
        return view.hold == Some(SchedulingHold::Fenced);
    }
    let mut reports = view.faults.iter().flat_map(|fault| &fault.reports);
    let is_faulty = reports.any(|report| {
        report.aspect.can_withdraw()
            && report.level.effects().withdrawn
            && Mark::of(&report.claim.code) != Some(Mark::ResetAsked)
    });
    !view.is_schedulable()
        && !is_faulty
        && view.withdrawn_by.is_none()
        && view.hold != Some(SchedulingHold::Tolerated)
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Unheard {
    devices: Devices,
    fences: BTreeSet<RecoveryId>,
}

/// What the scheduler sees of one device plugin.
#[derive(Clone)]
pub struct PluginView {
    pub counts: watch::Receiver<Counts>,
    /// If a vendor has its own channel to the scheduler: the spared devices that it shows as such.
    pub announced: Option<(Vendor, watch::Receiver<Devices>)>,
}

/// Tells the scheduler of a repair, and waits until it has acted on that.
pub(crate) struct Scheduler {
    pub node: OwnNode,
    pub fresh_pods: FreshPods,
    pub plugins: Rc<RefCell<Vec<PluginView>>>,
    /// While this is set, the taint stays whatever the repairs need.
    pub is_held: Rc<Cell<bool>>,
    pub retry: Retry,
}

impl Scheduler {
    /// Keeps `gate` current, and never ends. It must begin as [`Gate::staged`].
    pub async fn keep(
        mut self,
        mut publications: watch::Receiver<Arc<Publication>>,
        gate: &watch::Sender<Gate>,
    ) {
        let ((sender, mut pending), mut gates) = (watch::channel(Unheard::default()), gate.subscribe());
        let snapshots = publications.clone();
        let follow = async {
            loop {
                let (latest, mut next) =
                    (publications.borrow_and_update().clone(), gates.borrow_and_update().clone());
                update(&sender, next.follow(&latest.snapshot));
                update(gate, next);
                tokio::select! {
                    Ok(()) = publications.changed() => {}
                    _ = gates.changed() => {}
                }
            }
        };
        let tell = async {
            loop {
                let unheard = pending.borrow_and_update().clone();
                let latest = snapshots.borrow().clone();
                let work = async {
                    if unheard == Unheard::default() {
                        self.lift_taint().await;
                    } else {
                        self.tell(&unheard.devices, &latest.snapshot).await;
                        gate.send_modify(|gate| gate.close(&unheard));
                    }
                    std::future::pending().await
                };
                tokio::select! {
                    biased;
                    _ = pending.changed() => {}
                    () = work => {}
                }
            }
        };
        tokio::join!(follow, tell);
    }

    /// Returns once every pod that was bound before the scheduler knew has been admitted, and so holds its devices.
    async fn tell(&mut self, spared: &Devices, snapshot: &Snapshot) {
        // The node's status cannot be lowered ahead of the kubelet's list, but the kubelet ignores a taint.
        // With only faulty devices it keeps out the successors of the pods that we are about to evict.
        self.set_taint(|node, counts| !counts.is_empty() && (!spared.is_empty() || overstates(node, counts)))
            .await;
        if !spared.is_empty() {
            let plugins = self.plugins.borrow().clone();
            for (vendor, mut announced) in plugins.into_iter().filter_map(|it| it.announced) {
                // One vendor's channel, which may be down, must not hold up another's repair.
                let infos = snapshot.devices.iter().map(|view| &view.device.info);
                let its: Devices = infos.filter(|it| it.vendor == vendor).map(|it| it.id.clone()).collect();
                let _ = announced.wait_for(|shown| shown.is_superset(&(spared & &its))).await;
            }
            sleep(HEARD_WITHIN).await;
        }
        self.await_admissions().await;
    }

    /// Taints the node, and gives the pods that were bound before that a short time to be admitted.
    pub async fn hold(mut self) {
        self.is_held.set(true);
        let hold = async {
            if self.set_taint(|_, _| true).await {
                sleep(HEARD_WITHIN).await;
                self.await_admissions().await;
            }
        };
        let _ = timeout(HOLD_WITHIN, hold).await;
    }

    async fn await_admissions(&mut self) {
        while let Err(pause) = self.fresh_pods.recount().await {
            sleep(pause).await;
        }
        while self.fresh_pods.pods().iter().any(awaits_devices) || !self.fresh_pods.is_watched() {
            self.fresh_pods.changed().await;
        }
    }

    /// The taint stays until the node's status has taken over from it.
    async fn lift_taint(&mut self) {
        let deadline = Instant::now() + ALLOCATABLE_WITHIN;
        loop {
            // First, so that the counts are those behind the closed gate.
            sleep(NODE_POLL).await;
            let is_needed = |node: &Node, counts: &Counts| {
                has_taint(node, REPAIR_TAINT) && overstates(node, counts) && Instant::now() < deadline
            };
            if !self.set_taint(is_needed).await {
                return;
            }
        }
    }

    /// Returns whether the node is tainted now.
    async fn set_taint(&mut self, is_wanted: impl Fn(&Node, &Counts) -> bool) -> bool {
        let (plugins, is_held) = (self.plugins.clone(), self.is_held.clone());
        let counts = || plugins.borrow().iter().flat_map(|it| it.counts.borrow().clone()).collect();
        loop {
            match self.node.set_repair_taint(|node| is_held.get() || is_wanted(node, &counts())).await {
                Ok(is_tainted) => {
                    self.retry.succeeded();
                    return is_tainted;
                }
                // The role of MindCluster's own manifest does not allow it, and that must not stop every repair.
                Err(error) if is_forbidden(&error) => {
                    tracing::warn!("a pod that is bound just before a repair may be refused: {error}");
                    return false;
                }
                Err(error) => sleep(self.retry.failed(&error)).await,
            }
        }
    }
}

/// One short attempt, for an agent that is stopping.
pub async fn lift_taint_now(client: Client, node_name: String) {
    let node = OwnNode::new(client, node_name);
    let lift = async {
        loop {
            match node.set_repair_taint(|_| false).await {
                Err(error) if error.status() == Some(409) => {}
                outcome => return outcome,
            }
        }
    };
    if let Err(error) = within(LIFT_ON_STOP_WITHIN, lift).await {
        tracing::warn!("cannot make sure that the node is not left tainted: {error}");
    }
}

/// An admission policy answers 422.
fn is_forbidden(error: &Error) -> bool {
    matches!(error.status(), Some(403 | 422))
}

fn overstates(node: &Node, counts: &Counts) -> bool {
    let mut allocatable = node.status.iter().flat_map(|status| status.allocatable.iter().flatten());
    allocatable.any(|(name, quantity)| {
        let offered = counts.get(&ResourceName(name.clone()));
        offered.is_some_and(|offered| crate::pods::count(&quantity.0) > Some(*offered))
    })
}

fn awaits_devices(pod: &Pod) -> bool {
    pod.is_live() && pod.admitted.is_none() && pod.containers.iter().any(|it| !it.limits.is_empty())
}
