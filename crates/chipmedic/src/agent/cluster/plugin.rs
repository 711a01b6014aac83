//! Offers whole GPUs to the kubelet, in place of NVIDIA's plugin.

use std::{collections::BTreeSet, sync::Arc};

use chipmedic_core::{RecoveryId, Snapshot};
use chipmedic_kubernetes::{
    GroupId, KubeletId, NumaNode, ResourceName,
    gate::{self, Counts, Gate, Scheduler},
    plugin::{self, Allocator, Device, Health, Placement, Resource},
    update,
    wire::plugin::{CdiDevice, ContainerAllocateResponse},
};
use chipmedic_nvidia::{hardware::Gpu, kubelet};
use tokio::{sync::watch, task::spawn_local};
use tracing::info;

use super::{Context, roster::GpuIndex};

/// How the container runtime is told which GPUs to add.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Injection {
    Variable,
    Cdi,
}

pub struct GpuAllocator {
    cx: Arc<Context>,
    injection: Injection,
    gate: watch::Sender<Gate>,
    counts: watch::Sender<Counts>,
    /// None while no kubelet listens. Then another plugin may be handing the GPUs out.
    sent: watch::Sender<Option<Resource>>,
}

impl GpuAllocator {
    /// Gives the fences whose GPUs Allocate refuses, and the scheduler and the kubelet have been told of.
    pub(super) fn start(cx: &Arc<Context>, injection: Injection) -> watch::Receiver<BTreeSet<RecoveryId>> {
        let (gate, counts) = (watch::Sender::<Gate>::default(), watch::Sender::default());
        if let Some(client) = cx.client.clone().filter(|_| cx.spec.repairs) {
            let scheduler = Scheduler::new(client, &cx.node_name, cx.pods.clone(), counts.subscribe(), None);
            let (gate, publications) = (gate.clone(), cx.engine.publications.clone());
            gate.send_replace(Gate::staged());
            spawn_local(async move { scheduler.keep(publications, &gate).await });
        }
        let allocator =
            Arc::new(Self { cx: cx.clone(), injection, gate, counts, sent: watch::Sender::default() });
        let ((offer, resources), (raised, fences)) =
            (watch::channel(Vec::new()), watch::channel(BTreeSet::new()));
        spawn_local(plugin::serve(
            cx.spec.device_plugin_dir.clone(),
            resources,
            allocator.clone(),
            Arc::default(),
        ));
        spawn_local(async move { allocator.publish(&offer, &raised).await });
        fences
    }

    async fn publish(
        &self,
        offer: &watch::Sender<Vec<Resource>>,
        raised: &watch::Sender<BTreeSet<RecoveryId>>,
    ) {
        let (mut publications, mut rosters) = (self.cx.engine.publications.clone(), self.cx.roster.clone());
        let (mut sent, mut gates) = (self.sent.subscribe(), self.gate.subscribe());
        loop {
            let latest = publications.borrow_and_update().clone();
            let (snapshot, roster) = (&latest.snapshot, rosters.borrow_and_update().clone());
            let gate = gates.borrow_and_update().clone();
            let resource = resource(snapshot, &roster, &gate);
            let is_known = snapshot.has_first_verdict() && !roster.gpus.is_empty();
            let is_sent = sent.borrow_and_update().as_ref().is_some_and(|sent| {
                let mut healthy = sent.devices.iter().filter(|it| it.health == Health::Healthy);
                healthy.all(|it| check(snapshot, &roster, &gate, &it.id).is_ok())
            });
            update(raised, if is_sent { gate.closed_fences(snapshot) } else { BTreeSet::new() });
            if is_known || !offer.borrow().is_empty() {
                update(&self.counts, gate::counts([&resource]));
                update(offer, vec![resource]);
            }
            tokio::select! {
                change = publications.changed() => if change.is_err() { return },
                Ok(()) = rosters.changed() => {}
                Ok(()) = sent.changed() => {}
                Ok(()) = gates.changed() => {}
            }
        }
    }
}

impl Allocator for GpuAllocator {
    type Refusal = String;

    /// It does not wait between judging the GPUs and recording the grant. So whoever sees a fence in the
    /// snapshot and then reads the holders either sees this grant, or has prevented it.
    async fn allocate(
        &self,
        resource: &ResourceName,
        ids: &[KubeletId],
    ) -> Result<ContainerAllocateResponse, String> {
        let (latest, roster) = (self.cx.engine.latest(), self.cx.roster.borrow().clone());
        let gate = self.gate.borrow().clone();
        let gpus = ids
            .iter()
            .map(|id| check(&latest.snapshot, &roster, &gate, id))
            .collect::<Result<Vec<_>, _>>()?;
        self.cx.holders.grant(resource, ids);
        let uuids = gpus.iter().map(|gpu| gpu.id.as_str()).collect::<Vec<_>>().join(",");
        info!("allocated {uuids}");
        let (visible, cdi_devices) = match self.injection {
            Injection::Variable => (uuids, Vec::new()),
            Injection::Cdi => {
                let names = gpus.iter().map(|gpu| CdiDevice { name: kubelet::cdi_name(&gpu.id) });
                (kubelet::NO_DEVICES.to_owned(), names.collect())
            }
        };
        let envs = [(kubelet::VISIBLE_DEVICES.to_owned(), visible)].into();
        Ok(ContainerAllocateResponse { envs, cdi_devices, ..ContainerAllocateResponse::default() })
    }

    fn listed(&self, resource: Option<&Resource>) {
        update(&self.sent, resource.cloned());
    }

    fn relists(&self) -> watch::Receiver<()> {
        self.cx.holders.relists()
    }
}

fn resource(snapshot: &Snapshot, roster: &GpuIndex, gate: &Gate) -> Resource {
    let devices = roster.gpus.iter().filter(|gpu| gpu.instances.is_none()).map(|gpu| {
        let id = KubeletId(gpu.id.to_string());
        // GPUs that are reset together share a bridge, and are better given to one pod.
        let first_mate = snapshot.devices.iter().position(|view| view.group.contains(&gpu.id));
        Device {
            health: if check(snapshot, roster, gate, &id).is_ok() {
                Health::Healthy
            } else {
                Health::Unhealthy
            },
            group: GroupId(first_mate.and_then(|it| it.try_into().ok()).unwrap_or(u32::MAX)),
            numa_node: gpu.numa_node.map(NumaNode),
            id,
        }
    });
    let (name, socket) = (kubelet::RESOURCE.into(), kubelet::SOCKET.to_owned());
    Resource { name, socket, placement: Placement::Grouped, devices: devices.collect() }
}

/// Says why the GPU may not be given out, if so.
fn check<'a>(
    snapshot: &Snapshot,
    roster: &'a GpuIndex,
    gate: &Gate,
    id: &KubeletId,
) -> Result<&'a Gpu, String> {
    let gpu = roster.gpus.iter().find(|gpu| gpu.id.as_str() == id.0);
    let view = snapshot.devices.iter().find(|view| view.device.info.id.as_str() == id.0);
    let (gpu, view) = gpu.zip(view).ok_or_else(|| format!("this node has no GPU {id}"))?;
    let cause = view.withdrawn_by.as_ref();
    let why = match cause.map(|fault| (&fault.device, &fault.code)) {
        Some((Some(it), _)) => format!("{} is faulty; see `chipmedic explain {0}`", it.name),
        Some((None, code)) => format!("the node has the fault {code}; see `chipmedic status`"),
        None if !view.is_schedulable() && !gate.spares(view) => {
            format!("{} is {}; see `chipmedic explain {0}`", view.device.name, view.state)
        }
        None if gpu.instances.is_some() => format!("{} is in MIG mode", view.device.name),
        None if !view.listed_this_boot => {
            format!("the driver has not listed {} since the boot", view.device.name)
        }
        None => return Ok(gpu),
    };
    Err(why)
}
