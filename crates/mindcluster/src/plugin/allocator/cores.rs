//! The desk with dynamic vNPUs: what it publishes, and its Allocate.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use chipmedic_ascend::{
    hardware::PhysicalId,
    vnpu::{Job, Report},
};
use chipmedic_core::{Holder, HolderId};
use chipmedic_kubernetes::{
    KubeletId, Pod, Pods, ResourceName, holders::Table, pods::ContainerKind,
    wire::plugin::ContainerAllocateResponse,
};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{Instant, sleep},
};

use super::{NpuAllocator, awaits_its_pod, patch, sweep::PendingCleanup, update};
use crate::{
    HotReset,
    names::{Names, Slice},
    plugin::{
        ChipCondition, ChipInventory, allocations,
        annotator::Patches,
        cores::{self, Claims, CoreRequest, Inventory, Link, Lot, VnpuDriver},
        offer,
        refusal::Refusal,
        view::{HeldDevices, REAL_DEVICES, View},
        volcano::IdMap,
    },
};

/// The kubelet asks for all of a pod's containers in one go.
const ADMISSION_MAX: Duration = Duration::from_secs(10);
/// Volcano fills a place as soon as its pod is deleted, which may be before the container has ended.
const ROOM_WITHIN: Duration = Duration::from_secs(5);
const ROOM_POLL: Duration = Duration::from_millis(250);
/// The frameworks' names for the number of devices, which the Ascend Operator cannot know in this mode.
const COUNT_VARIABLES: [&str; 6] = [
    "WORLD_SIZE",
    "LOCAL_WORLD_SIZE",
    "MS_WORKER_NUM",
    "MS_LOCAL_WORKER",
    "CM_WORKER_SIZE",
    "CM_LOCAL_WORKER",
];

/// Jobs are ordered, and claims stored, only in the desk's turn.
pub struct Cores {
    driver: VnpuDriver,
    store: mpsc::Sender<(Claims, oneshot::Sender<()>)>,
    state: Mutex<State>,
    pub(super) cleanup: watch::Sender<PendingCleanup>,
}

#[derive(Default)]
pub(super) struct State {
    pub claims: Claims,
    pub stored: Claims,
    pub inventory: Inventory,
    /// The chip that a job is changing.
    busy: Option<PhysicalId>,
    admission: Option<Admission>,
}

/// A pod whose containers are being served.
struct Admission {
    pod: Pod,
    lot: Lot,
    containers_served: usize,
    began: Instant,
}

/// Holds a chip against resets until it is dropped, also if the kubelet gives up on its Allocate.
struct Busy<'a>(&'a NpuAllocator, &'a Cores);

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        self.1.state().busy = None;
        self.0.view().iter().for_each(|view| self.0.publish(view));
    }
}

impl Cores {
    pub fn new(Link { driver, claims, store }: Link) -> Self {
        let state = State { stored: claims.clone(), claims, ..State::default() };
        Self { driver, store, state: Mutex::new(state), cleanup: watch::Sender::default() }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn correct(&self, inventory: &ChipInventory) -> Arc<ChipInventory> {
        Arc::new(ChipInventory {
            hardware: Arc::new(self.state().inventory.correct(&inventory.hardware)),
            ..inventory.clone()
        })
    }

    pub(super) async fn store(&self, claims: Claims) {
        let (reply, stored) = oneshot::channel();
        let _ = self.store.send((claims.clone(), reply)).await;
        let _ = stored.await;
        self.state().stored = claims;
    }
}

impl Admission {
    fn continues_with(&self, count: usize, pods: &Pods) -> bool {
        let next = self.pod.requests(&cores::RESOURCE.into()).nth(self.containers_served);
        next.is_some_and(|(_, wanted)| wanted == count)
            && self.began.elapsed() < ADMISSION_MAX
            && pods.get(&self.pod.full_name()).is_none_or(Pod::is_live)
    }

    /// The next container's devices. Those of an init container go to the containers after it.
    fn devices(&self, view: &View, count: usize) -> Result<Vec<String>, Refusal> {
        match &self.lot {
            Lot::Vnpu(chip, vnpu) => {
                let mut devices = view.names.devices().iter();
                let device = devices.find(|it| (it.chip, it.slice) == (*chip, Slice::Vnpu(vnpu.id)));
                Ok(vec![device.ok_or_else(|| Refusal::Gone(format!("vNPU {}", vnpu.id)))?.name.clone()])
            }
            Lot::Chips(chips) => {
                let per_chip = cores::per_chip(&view.inventory.hardware).ok_or(Refusal::NoInventory)?;
                let resource = cores::RESOURCE.into();
                let earlier = self.pod.requests(&resource).take(self.containers_served);
                let taken: usize = earlier.filter(|it| it.0 != ContainerKind::Init).map(|it| it.1).sum();
                let chips = chips.iter().skip(taken / per_chip).take(count / per_chip);
                Ok(chips.map(|chip| view.names.chip_name(*chip)).collect())
            }
        }
    }
}

impl NpuAllocator {
    pub(super) fn publish_cores(&self, cores: &Cores, view: &View) {
        let (pods, table, now) = (self.pods.borrow().clone(), self.holders.table(), Instant::now());
        // Of the book, this mode needs only who has had their turn.
        let mut id_map = self.id_map();
        id_map.reconcile(view, &Table::default(), &pods, now);
        let mut state = cores.state();
        for (given_to, assigned_to) in state.claims.reconcile(view, &table, &pods) {
            tracing::error!(
                "pod {given_to} got what Volcano had assigned to pod {assigned_to}; delete both pods to have them placed anew"
            );
        }
        let allocations = state.claims.allocations(view, &table);
        let is_known = table.complete && !allocations.values().any(|holding| awaits_its_pod(holding, &pods));
        let conditions = || view.inventory.condition.values();
        let may_offer = conditions().all(|&it| it != ChipCondition::Undecided)
            && (is_known || conditions().all(|&it| it == ChipCondition::Usable) || now >= self.offer_by);
        if may_offer || !self.resources.borrow().is_empty() {
            self.offer(view, Vec::from_iter(cores::resource(view, &allocations)));
        }

        let mut in_use = offer::in_use(view, &allocations, &pods);
        let split = view.inventory.hardware.chips.iter().filter(|chip| !chip.vnpus.is_empty());
        in_use.devices.extend(split.map(|chip| view.names.chip_name(chip.physical)));
        update(&self.occupancy.in_use, is_known.then_some(in_use));
        if self.options.hot_reset != HotReset::Off {
            let mut tenants =
                allocations::allocations(view, &allocations, &pods, is_known && pods.is_listed());
            tenants.holders.extend(state.busy.map(|chip| Holder {
                id: HolderId::new("vnpu-job"),
                name: "the work on a vNPU".to_owned(),
                job: None,
                is_evictable: false,
                devices: [chip.device_id()].into(),
            }));
            update(&self.occupancy.allocations, tenants);
        }
        update(&self.patches, self.core_patches(view, &id_map, &state.claims, &allocations, &pods));
        update(&cores.cleanup, PendingCleanup::of(view, &state));
    }

    /// A pod is told of its chips as without vNPUs, except in `AscendReal`.
    fn core_patches(
        &self,
        view: &View,
        id_map: &IdMap,
        claims: &Claims,
        allocations: &HeldDevices,
        pods: &Pods,
    ) -> Patches {
        let names = Names::new(&cores::unsplit(&view.inventory.hardware), &self.options, &self.customization);
        let view = View { options: view.options, inventory: view.inventory.clone(), names };
        let patches = pods.iter().filter(|pod| pod.is_live()).filter_map(|pod| {
            let mut patch = patch(&view, allocations, id_map, pod)?;
            if let Some(vnpu) = claims.vnpu_name(pod, &view.names) {
                patch.annotations.entry(REAL_DEVICES.to_owned()).and_modify(|real| *real = vnpu);
            }
            Some((pod.uid.clone(), patch))
        });
        patches.collect()
    }

    pub(super) async fn allocate_cores(
        &self,
        cores: &Cores,
        resource: &ResourceName,
        ids: &[KubeletId],
    ) -> Result<ContainerAllocateResponse, Refusal> {
        let _turn = self.turn.lock().await;
        let under_way = cores.state().admission.take();
        let mut admission = match under_way.filter(|it| it.continues_with(ids.len(), &self.pods.borrow())) {
            Some(admission) => admission,
            None => self.admit(cores, ids.len()).await?,
        };
        let give = |claims: &mut Claims| claims.give(&admission.pod, ids, &admission.lot);
        // Only the grant may put it among our claims: till then the cores may be listed with their last pod.
        let mut claims = cores.state().claims.clone();
        give(&mut claims);
        cores.store(claims).await;

        let devices =
            self.view().ok_or(Refusal::NoInventory).and_then(|view| admission.devices(&view, ids.len()));
        let granted = devices.and_then(|devices| {
            let mut response = self.grant(resource, ids, &devices, |_| give(&mut cores.state().claims))?;
            add_counts(&mut response, devices.len());
            Ok(response)
        });
        match (&granted, &admission.lot) {
            (Ok(_), _) => {
                admission.containers_served += 1;
                cores.state().admission = Some(admission);
            }
            (Err(_), Lot::Vnpu(chip, vnpu)) if admission.containers_served == 0 => {
                self.destroy(cores, *chip, vec![vnpu.clone()]).await;
            }
            (Err(_), _) => {}
        }
        granted
    }

    async fn admit(&self, cores: &Cores, count: usize) -> Result<Admission, Refusal> {
        let pod = self.find_pod(count).await?;
        self.id_map().end_turn(&pod, Instant::now());
        let order = CoreRequest::of(&self.view().ok_or(Refusal::NoInventory)?, &pod).map_err(|problem| {
            Refusal::Annotation { resource: cores::RESOURCE.into(), pod: pod.full_name(), problem }
        })?;
        let crowding = self.make_room(cores, &pod, &order, count).await?;
        let lot = match (order, crowding) {
            (CoreRequest::Chips(chips), None) => Lot::Chips(chips),
            (CoreRequest::Chips(_), Some(crowding)) => return Err(Refusal::Split(crowding)),
            (CoreRequest::Vnpu { chip, template }, crowding) => {
                let report = self.work(cores, Job::Create { chip, template: template.clone() }).await;
                let Some(vnpu) = report.created else {
                    let cause = Vec::from_iter(report.failure.into_iter().chain(crowding)).join("; ");
                    return Err(Refusal::NotCreated { template, chip, cause });
                };
                tracing::info!(
                    "created vNPU {} ({template}) on npu{chip} for pod {}",
                    vnpu.id,
                    pod.full_name()
                );
                Lot::Vnpu(chip, vnpu)
            }
        };
        Ok(Admission { pod, lot, containers_served: 0, began: Instant::now() })
    }

    /// Destroys the unused vNPUs on the order's chips. Says what is in the way, if the order still does not fit.
    async fn make_room(
        &self,
        cores: &Cores,
        pod: &Pod,
        order: &CoreRequest,
        count: usize,
    ) -> Result<Option<String>, Refusal> {
        let deadline = Instant::now() + ROOM_WITHIN;
        loop {
            self.judge(order)?;
            self.sweep(cores, |chip| order.chips().contains(&chip), Some(pod)).await;
            let view = self.judge(order)?;
            let per_chip = cores::per_chip(&view.inventory.hardware).ok_or(Refusal::NoInventory)?;
            let mut chips = order.chips().iter().filter_map(|chip| view.inventory.hardware.chip(*chip));
            let Some(chip) = chips.find(|chip| match order {
                CoreRequest::Chips(_) => !chip.vnpus.is_empty(),
                CoreRequest::Vnpu { .. } => Inventory::cores_taken(chip) + count > per_chip,
            }) else {
                return Ok(None);
            };
            if Instant::now() >= deadline {
                let vnpus: Vec<_> =
                    chip.vnpus.iter().map(|it| format!("{} ({})", it.id, it.template)).collect();
                return Ok(Some(format!("npu{} has the vNPUs {}", chip.physical, vnpus.join(", "))));
            }
            sleep(ROOM_POLL).await;
        }
    }

    /// The present view, if all of the order's chips are usable in it.
    fn judge(&self, order: &CoreRequest) -> Result<View<'_>, Refusal> {
        let view = self.view().ok_or(Refusal::NoInventory)?;
        match order.chips().iter().find(|chip| view.condition(**chip) != ChipCondition::Usable) {
            Some(chip) => Err(Refusal::Withdrawn(view.names.chip_name(*chip))),
            None => Ok(view),
        }
    }

    /// As with a grant, it does not wait between judging the chip and publishing that it is busy.
    pub(super) async fn work(&self, cores: &Cores, job: Job) -> Report {
        let Some(view) = self.view() else { return Report::failed(Refusal::NoInventory.to_string()) };
        let (changed, _busy) = (job.changes(), Busy(self, cores));
        if let Some(chip) = changed {
            if may_be_fenced(&view, chip) {
                return Report::failed(format!("npu{chip} may be about to be reset"));
            }
            let mut state = cores.state();
            state.busy = Some(chip);
            state.inventory.doubt(chip);
        }
        self.publish(&view);
        let (reply, report) = oneshot::channel();
        let _ = cores.driver.send((job, reply)).await;
        let report = report.await.unwrap_or_else(|_| Report::failed("the agent is stopping".to_owned()));
        cores.state().inventory.take(changed, &report);
        report
    }
}

/// The stock does not say which of its withdrawn chips a fence is around.
pub(super) fn may_be_fenced(view: &View, chip: PhysicalId) -> bool {
    match view.condition(chip) {
        ChipCondition::Usable | ChipCondition::Retiring => false,
        ChipCondition::Withdrawn => !view.inventory.fences.is_empty(),
        ChipCondition::Undecided => true,
    }
}

fn add_counts(response: &mut ContainerAllocateResponse, devices: usize) {
    // Upstream sets them only for the Ascend runtime.
    if response.envs.contains_key("ASCEND_VISIBLE_DEVICES") {
        let ranks: Vec<_> = (0..devices).map(|rank| rank.to_string()).collect();
        response.envs.extend(COUNT_VARIABLES.map(|name| (name.to_owned(), devices.to_string())));
        response.envs.insert("LOCAL_RANK".to_owned(), ranks.join(","));
    }
}
