//! Where the stock, the pods and the kubelet's calls meet.

mod cores;
mod sweep;

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use chipmedic_agent::update;
use chipmedic_kubernetes::{
    KubeletId, Pod, Pods, ResourceName, gate,
    holders::{Holder, Holders, Table},
    plugin::{Allocator, Resource},
    pod_resources, pods,
    wire::plugin::ContainerAllocateResponse,
};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout_at},
};

use super::{
    ChipCondition, ChipInventory, Occupancy, allocations, annotations,
    annotator::{Patch, Patches},
    offer,
    refusal::Refusal,
    response,
    slow_node::SlowNode,
    soft_shares,
    view::{HeldDevice, HeldDevices, REAL_DEVICES, View},
    volcano::{self, Choice, IdMap},
};
use crate::{
    HotReset, Options,
    jobs::JobAddress,
    names::{Customization, Names},
};

/// How long the first device list may wait to learn the holders, when a chip's health depends on them.
const HOLDERS_WAIT: Duration = Duration::from_secs(3);
/// How long an Allocate waits for the watch to show its pod, before it asks the API server.
const WATCH_WAIT: Duration = Duration::from_secs(1);

pub struct NpuAllocator {
    options: Arc<Options>,
    customization: Arc<Customization>,
    client: Option<kube::Client>,
    pods: watch::Receiver<Arc<Pods>>,
    inventory: watch::Receiver<Option<Arc<ChipInventory>>>,
    holders: Arc<Holders>,
    slow_node: SlowNode,
    id_map: Mutex<IdMap>,
    /// Held through a whole Allocate under Volcano.
    turn: tokio::sync::Mutex<()>,
    offer_by: Instant,
    resources: watch::Sender<Vec<Resource>>,
    occupancy: Occupancy,
    patches: watch::Sender<Patches>,
    /// Only with dynamic vNPUs.
    cores: Option<cores::Cores>,
}

impl NpuAllocator {
    pub fn new(
        options: Arc<Options>,
        customization: Arc<Customization>,
        client: Option<kube::Client>,
        pods: watch::Receiver<Arc<Pods>>,
        holders: Arc<Holders>,
        inventory: watch::Receiver<Option<Arc<ChipInventory>>>,
        mut occupancy: Occupancy,
    ) -> Self {
        Self {
            holders,
            slow_node: SlowNode::new(&options, client.clone()),
            options,
            customization,
            client,
            pods,
            inventory,
            id_map: Mutex::default(),
            turn: tokio::sync::Mutex::default(),
            offer_by: Instant::now() + HOLDERS_WAIT,
            resources: watch::Sender::default(),
            cores: occupancy.vnpus.take().map(cores::Cores::new),
            occupancy,
            patches: watch::Sender::default(),
        }
    }

    pub fn resources(&self) -> watch::Receiver<Vec<Resource>> {
        self.resources.subscribe()
    }

    pub fn patches(&self) -> watch::Receiver<Patches> {
        self.patches.subscribe()
    }

    pub fn slow_node(&self) -> &SlowNode {
        &self.slow_node
    }

    pub async fn run(&self) {
        let (mut inventory, mut pods, mut table) =
            (self.inventory.clone(), self.pods.clone(), self.holders.subscribe());
        let publish = async {
            loop {
                let is_early = Instant::now() < self.offer_by;
                if let Some(view) = self.view() {
                    self.publish(&view);
                }
                tokio::select! {
                    Ok(()) = inventory.changed() => {}
                    Ok(()) = pods.changed() => {}
                    _ = table.changed() => {}
                    () = sleep_until(self.offer_by), if is_early => {}
                }
            }
        };
        let sweep = soft_shares::sweep(
            &self.options,
            self.client.as_ref(),
            self.pods.clone(),
            self.holders.subscribe(),
            &self.turn,
        );
        tokio::join!(publish, self.slow_node.follow(), sweep, self.keep_sweeping());
    }

    fn view(&self) -> Option<View<'_>> {
        let inventory = self.inventory.borrow().clone()?;
        let inventory = self.cores.as_ref().map(|cores| cores.correct(&inventory)).unwrap_or(inventory);
        let names = Names::new(&inventory.hardware, &self.options, &self.customization);
        Some(View { options: &self.options, inventory, names })
    }

    fn id_map(&self) -> MutexGuard<'_, IdMap> {
        self.id_map.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn publish(&self, view: &View) {
        if let Some(cores) = &self.cores {
            return self.publish_cores(cores, view);
        }
        let (pods, table, now) = (self.pods.borrow().clone(), self.holders.table(), Instant::now());
        let mut id_map = self.id_map();
        for it in id_map.reconcile(view, &table, &pods, now) {
            tracing::error!(
                "pod {} got {}, which Volcano had assigned to pod {}; delete both pods to have them placed anew",
                it.given_to,
                it.real,
                it.assigned_to
            );
        }
        let allocations = allocations(view, &table, &id_map);
        let is_known = table.complete && !allocations.values().any(|holding| awaits_its_pod(holding, &pods));
        let all_usable = view.inventory.condition.values().all(|&it| it == ChipCondition::Usable);
        let is_decided = view.inventory.condition.values().all(|&it| it != ChipCondition::Undecided);
        let may_offer = is_decided && (is_known || all_usable || now >= self.offer_by);
        if may_offer || !self.resources.borrow().is_empty() {
            self.offer(view, offer::resources(view, &allocations));
        }
        update(&self.occupancy.in_use, is_known.then(|| offer::in_use(view, &allocations, &pods)));
        if self.options.hot_reset != HotReset::Off {
            let is_known = is_known && (pods.is_listed() || self.client.is_none());
            update(
                &self.occupancy.allocations,
                allocations::allocations(view, &allocations, &pods, is_known),
            );
        }
        if self.options.publish {
            let patches = pods
                .iter()
                .filter(|pod| pod.is_live())
                .filter_map(|pod| patch(view, &allocations, &id_map, pod));
            update(&self.patches, patches.map(|patch| (patch.pod.uid.clone(), patch)).collect());
        }
    }

    fn offer(&self, view: &View, resources: Vec<Resource>) {
        // Where Volcano picks the chips, it goes by the ConfigMap.
        update(&self.occupancy.counts, gate::counts(resources.iter().filter(|it| !view.is_mapped(&it.name))));
        update(&self.resources, resources);
    }

    async fn find_pod(&self, count: usize) -> Result<Pod, Refusal> {
        let listing = pod_resources::list(&self.options.pod_resources_socket).await.ok();
        let view = self.view().ok_or(Refusal::NoInventory)?;
        let (mut watched, deadline) = (self.pods.clone(), Instant::now() + WATCH_WAIT);
        let guess = loop {
            let pods = watched.borrow_and_update().clone();
            let guess = match volcano::choose(&view, &self.id_map(), &pods, listing.as_ref(), count) {
                Choice::Clear(pod) => return Ok(pod.clone()),
                Choice::Doubtful(pod) => Some(pod.clone()),
                Choice::None => None,
            };
            if !matches!(timeout_at(deadline, watched.changed()).await, Ok(Ok(()))) {
                break guess;
            }
        };
        let no_pod = || Refusal::NoPod { resource: view.base_resource(), count };
        let Some(client) = &self.client else { return guess.ok_or_else(no_pod) };
        match pods::list(client, &self.options.node_name).await {
            Ok(pods) => match volcano::choose(&view, &self.id_map(), &pods, listing.as_ref(), count) {
                Choice::Clear(pod) | Choice::Doubtful(pod) => Ok(pod.clone()),
                Choice::None => Err(no_pod()),
            },
            Err(error) => guess.ok_or_else(|| Refusal::NoPodList(error.to_string())),
        }
    }

    async fn allocate_mapped(
        &self,
        resource: &ResourceName,
        ids: &[KubeletId],
    ) -> Result<ContainerAllocateResponse, Refusal> {
        let _turn = self.turn.lock().await;
        let view = self.view().ok_or(Refusal::NoInventory)?;
        let mut admission = self.id_map().resume(ids.len(), &self.pods.borrow(), Instant::now());
        if admission.is_none() && view.is_softly_shared(resource) {
            let pod = self.find_pod(ids.len()).await?;
            let mut begun = self.id_map().begin(&view, &pod, Instant::now())?;
            begun.mounts = soft_shares::prepare(&view, &pod).await?;
            admission = Some(begun);
        }
        // Whoever asks for the whole node leaves Volcano nothing to choose.
        if admission.is_none() && ids.len() < view.devices_of(resource).count() {
            match self.find_pod(ids.len()).await {
                Ok(pod) => admission = Some(self.id_map().begin(&view, &pod, Instant::now())?),
                Err(_) if volcano::follows_whole_node(&view, &self.pods.borrow(), ids.len()) => {}
                Err(refusal) => return Err(refusal),
            }
        }
        let no_pod = || Refusal::NoPod { resource: resource.clone(), count: ids.len() };
        let real = match &mut admission {
            Some(admission) => admission.take(ids).ok_or_else(no_pod)?,
            None => as_named(ids),
        };
        let mounts = admission.as_ref().map(|it| it.mounts.clone()).unwrap_or_default();
        let response =
            self.grant(resource, ids, &real, |id_map| id_map.record(ids, real.clone(), admission))?;
        Ok(ContainerAllocateResponse { mounts, ..response })
    }

    /// It does not wait between judging the chips and publishing their holder. So whoever withdraws a chip
    /// and then reads the holders either sees this grant, or has prevented it.
    fn grant(
        &self,
        resource: &ResourceName,
        ids: &[KubeletId],
        real: &[String],
        record: impl FnOnce(&mut IdMap),
    ) -> Result<ContainerAllocateResponse, Refusal> {
        let view = self.view().ok_or(Refusal::NoInventory)?;
        let mut response = response::answer(&view, real)?;
        response.envs.extend(self.slow_node.variables());
        record(&mut self.id_map());
        self.holders.grant(resource, ids);
        self.publish(&view);
        let mut named = real.to_vec();
        named.dedup();
        tracing::info!("allocated {}", named.join(","));
        Ok(response)
    }
}

impl Allocator for NpuAllocator {
    type Refusal = Refusal;

    async fn allocate(
        &self,
        resource: &ResourceName,
        ids: &[KubeletId],
    ) -> Result<ContainerAllocateResponse, Refusal> {
        if let Some(cores) = &self.cores {
            return self.allocate_cores(cores, resource, ids).await;
        }
        if self.options.volcano && self.view().is_some_and(|view| view.is_mapped(resource)) {
            self.allocate_mapped(resource, ids).await
        } else {
            self.grant(resource, ids, &as_named(ids), |_| {})
        }
    }

    fn relists(&self) -> watch::Receiver<()> {
        self.holders.relists()
    }
}

fn as_named(ids: &[KubeletId]) -> Vec<String> {
    ids.iter().map(ToString::to_string).collect()
}

fn allocations(view: &View, table: &Table, id_map: &IdMap) -> HeldDevices {
    let ours = table.holders.iter().filter(|(key, _)| view.is_ours(&key.resource));
    ours.map(|(key, holder)| {
        let real =
            if view.is_mapped(&key.resource) { id_map.real(&key.id) } else { Some(key.id.to_string()) };
        (key.clone(), HeldDevice { holder: holder.clone(), real })
    })
    .collect()
}

/// Whether its real device is unknown only because we have not seen its pod yet.
fn awaits_its_pod(holding: &HeldDevice, pods: &Pods) -> bool {
    let (None, Holder::Pod(owner)) = (&holding.real, &holding.holder) else { return false };
    !pods.is_listed() || pods.get(&owner.name).is_some_and(|pod| !owner.is(pod))
}

fn patch(view: &View, allocations: &HeldDevices, id_map: &IdMap, pod: &Pod) -> Option<Patch> {
    let mut annotations = annotations::of_pod(view, allocations, pod).unwrap_or_default();
    if view.options.volcano && id_map.should_mark(view, allocations, pod) {
        annotations.insert(volcano::PREDICATE_TIME.to_owned(), volcano::SERVED.to_owned());
    }
    annotations.retain(|key, value| pod.annotations.get(key) != Some(value));
    let is_new_pod = view.options.hot_reset == HotReset::Jobs && annotations.contains_key(REAL_DEVICES);
    let clears = JobAddress::of(pod).filter(|_| is_new_pod);
    (!annotations.is_empty()).then(|| Patch { pod: pod.clone(), annotations, clears })
}
