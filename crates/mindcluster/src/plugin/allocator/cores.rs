//! Allocate with dynamic vNPUs, and the jobs that create and destroy them.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use chipmedic_ascend::{
    hardware::PhysicalId,
    vnpu::{Job, Report},
};
use chipmedic_kubernetes::{
    KubeletId, Pod, Pods, ResourceName, pods::ContainerKind, wire::plugin::ContainerAllocateResponse,
};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{Instant, sleep},
};

use super::{NpuAllocator, sweep::PendingCleanup};
use crate::{
    names::Slice,
    node_health::ChipCondition,
    plugin::{
        cores::{self, Backing, Claims, CoreRequest, VnpuDriver, VnpuInventory, VnpuLink},
        refusal::Refusal,
        view::{CORE_RESOURCE, ChipInventory, View},
        volcano::ADMISSION_MAX,
    },
};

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

/// The state of dynamic vNPUs. Jobs are run, and claims stored, only under `allocate_lock`.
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
    pub inventory: VnpuInventory,
    /// The chip that a job is changing.
    pub busy: Option<PhysicalId>,
    admission: Option<Admission>,
}

/// A pod whose containers are being served.
struct Admission {
    pod: Pod,
    backing: Backing,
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
    pub fn new(VnpuLink { driver, claims, store }: VnpuLink) -> Self {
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
        let next = self.pod.requests(&CORE_RESOURCE.into()).nth(self.containers_served);
        next.is_some_and(|(_, wanted)| wanted == count)
            && self.began.elapsed() < ADMISSION_MAX
            && pods.get(&self.pod.full_name()).is_none_or(Pod::is_live)
    }

    /// The next container's devices. Those of an init container go to the containers after it.
    fn devices(&self, view: &View, count: usize) -> Result<Vec<String>, Refusal> {
        match &self.backing {
            Backing::Vnpu(chip, vnpu) => {
                let mut devices = view.names.devices.iter();
                let device = devices.find(|it| (it.chip, it.slice) == (*chip, Slice::Vnpu(vnpu.id)));
                Ok(vec![device.ok_or_else(|| Refusal::Gone(format!("vNPU {}", vnpu.id)))?.name.clone()])
            }
            Backing::Chips(chips) => {
                let per_chip = cores::per_chip(&view.inventory.hardware).ok_or(Refusal::NoInventory)?;
                let resource = CORE_RESOURCE.into();
                let earlier = self.pod.requests(&resource).take(self.containers_served);
                let taken: usize = earlier.filter(|it| it.0 != ContainerKind::Init).map(|it| it.1).sum();
                let chips = chips.iter().skip(taken / per_chip).take(count / per_chip);
                Ok(chips.map(|chip| view.names.chip_name(*chip)).collect())
            }
        }
    }
}

impl NpuAllocator {
    pub(super) async fn allocate_cores(
        &self,
        cores: &Cores,
        resource: &ResourceName,
        ids: &[KubeletId],
    ) -> Result<ContainerAllocateResponse, Refusal> {
        let _guard = self.allocate_lock.lock().await;
        let under_way = cores.state().admission.take();
        let mut admission = match under_way.filter(|it| it.continues_with(ids.len(), &self.pods.borrow())) {
            Some(admission) => admission,
            None => self.admit(cores, ids.len()).await?,
        };
        let give = |claims: &mut Claims| claims.give(&admission.pod, ids, &admission.backing);
        // Store a copy. Until the grant, the kubelet may still list these cores with their previous pod.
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
        match (&granted, &admission.backing) {
            (Ok(_), _) => {
                admission.containers_served += 1;
                cores.state().admission = Some(admission);
            }
            (Err(_), Backing::Vnpu(chip, vnpu)) if admission.containers_served == 0 => {
                self.destroy(cores, *chip, vec![vnpu.clone()]).await;
            }
            (Err(_), _) => {}
        }
        granted
    }

    async fn admit(&self, cores: &Cores, count: usize) -> Result<Admission, Refusal> {
        let pod = self.find_pod(count).await?;
        self.id_map().mark_served(&pod, Instant::now());
        let request =
            CoreRequest::of(&self.view().ok_or(Refusal::NoInventory)?, &pod).map_err(|problem| {
                Refusal::Annotation { resource: CORE_RESOURCE.into(), pod: pod.full_name(), problem }
            })?;
        let crowding = self.make_room(cores, &pod, &request, count).await?;
        let backing = match (request, crowding) {
            (CoreRequest::Chips(chips), None) => Backing::Chips(chips),
            (CoreRequest::Chips(_), Some(crowding)) => return Err(Refusal::Split(crowding)),
            (CoreRequest::Vnpu { chip, template }, crowding) => {
                let report = self.run_job(cores, Job::Create { chip, template: template.clone() }).await;
                let Some(vnpu) = report.created else {
                    let cause = Vec::from_iter(report.failure.into_iter().chain(crowding)).join("; ");
                    return Err(Refusal::NotCreated { template, chip, cause });
                };
                tracing::info!(
                    "created vNPU {} ({template}) on npu{chip} for pod {}",
                    vnpu.id,
                    pod.full_name()
                );
                Backing::Vnpu(chip, vnpu)
            }
        };
        Ok(Admission { pod, backing, containers_served: 0, began: Instant::now() })
    }

    /// Destroys the unused vNPUs on the request's chips. Says what is in the way, if it still does not fit.
    async fn make_room(
        &self,
        cores: &Cores,
        pod: &Pod,
        request: &CoreRequest,
        count: usize,
    ) -> Result<Option<String>, Refusal> {
        let deadline = Instant::now() + ROOM_WITHIN;
        loop {
            self.view_if_usable(request)?;
            self.sweep(cores, |chip| request.chips().contains(&chip), Some(pod)).await;
            let view = self.view_if_usable(request)?;
            let per_chip = cores::per_chip(&view.inventory.hardware).ok_or(Refusal::NoInventory)?;
            let mut chips = request.chips().iter().filter_map(|chip| view.inventory.hardware.chip(*chip));
            let Some(chip) = chips.find(|chip| match request {
                CoreRequest::Chips(_) => !chip.vnpus.is_empty(),
                CoreRequest::Vnpu { .. } => VnpuInventory::cores_taken(chip) + count > per_chip,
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

    /// The present view, if all of the request's chips are usable in it.
    fn view_if_usable(&self, request: &CoreRequest) -> Result<View<'_>, Refusal> {
        let view = self.view().ok_or(Refusal::NoInventory)?;
        match request.chips().iter().find(|chip| view.condition(**chip) != ChipCondition::Usable) {
            Some(chip) => Err(Refusal::Withdrawn(view.names.chip_name(*chip))),
            None => Ok(view),
        }
    }

    /// As with a grant, there is no await between checking the chip and publishing that it is busy.
    pub(super) async fn run_job(&self, cores: &Cores, job: Job) -> Report {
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

/// The inventory does not say which of its withdrawn chips are fenced, so any may be.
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
