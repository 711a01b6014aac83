//! Destroying the vNPUs that no pod has, whoever made them and whenever.

use std::{collections::BTreeMap, time::Duration};

use chipmedic_ascend::{
    hardware::{PhysicalId, Vnpu},
    vnpu::Job,
};
use chipmedic_kubernetes::{Backoff, Pod, pod_resources, pods};
use tokio::time::{Instant, timeout};

use super::{
    NpuAllocator,
    cores::{Cores, State, may_be_fenced},
};
use crate::{
    node_health::ChipCondition,
    plugin::{
        cores::{self, UsageEvidence, VnpuInventory},
        view::View,
    },
};

const RETRY: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(15));
/// How often the probe describes the chips anew.
const COMPARE_EVERY: Duration = Duration::from_secs(60);
/// A faulty chip's calls may hang until their deadline, and every Allocate waits meanwhile.
const FAULTY_CHIP_EVERY: Duration = Duration::from_secs(600);

/// The clean-up that is due. While it is empty, no process is started and no request is sent.
#[derive(Clone, Default, PartialEq)]
pub(super) struct PendingCleanup {
    to_list: Vec<PhysicalId>,
    unclaimed: BTreeMap<PhysicalId, Vec<Vnpu>>,
    has_unstored_claims: bool,
}

impl PendingCleanup {
    pub fn of(view: &View, state: &State) -> Self {
        let mut cleanup = Self { has_unstored_claims: state.claims != state.stored, ..Self::default() };
        let hardware = &view.inventory.hardware;
        let chips = hardware.chips.iter().filter(|_| cores::per_chip(hardware).is_some());
        for chip in chips.filter(|chip| !may_be_fenced(view, chip.physical)) {
            if !state.inventory.is_certain(chip.physical) {
                cleanup.to_list.push(chip.physical);
                continue;
            }
            for vnpu in VnpuInventory::ours(chip).filter(|it| !state.claims.covers_vnpu(chip.physical, it.id))
            {
                cleanup.unclaimed.entry(chip.physical).or_default().push(vnpu.clone());
            }
        }
        cleanup
    }
}

impl NpuAllocator {
    /// Never ends, unless the node has no dynamic vNPUs.
    pub(super) async fn keep_sweeping(&self) {
        let Some(cores) = &self.cores else { return };
        let (mut backoff, mut compared, mut last_trouble) = (RETRY, Instant::now(), None);
        let mut resting = BTreeMap::new();
        loop {
            if compared.elapsed() >= COMPARE_EVERY {
                compared = Instant::now();
                let inventory = self.inventory.borrow().clone();
                inventory.iter().for_each(|it| cores.state().inventory.doubt_where_it_differs(&it.hardware));
            }
            let trouble = self.sweep_each(cores, &mut resting).await;
            let guard = self.allocate_lock.lock().await;
            if let Some(trouble) = trouble.as_ref().filter(|_| trouble != last_trouble) {
                tracing::warn!("{trouble}; will keep trying");
            }
            last_trouble = trouble;
            if self.cleanup(cores).has_unstored_claims {
                let claims = cores.state().claims.clone();
                cores.store(claims).await;
            }
            let left = self.cleanup(cores);
            drop(guard);

            let pause = if left == PendingCleanup::default() { COMPARE_EVERY } else { backoff.pause() };
            let mut cleanup = cores.cleanup.subscribe();
            if timeout(pause, cleanup.wait_for(|now| *now != left)).await.is_ok() {
                backoff.reset();
            }
        }
    }

    /// Locks anew for each chip, so that one that hangs holds up no other's clean-up. `resting` has the
    /// withdrawn chips that gave trouble, and until when they are left alone.
    async fn sweep_each(&self, cores: &Cores, resting: &mut BTreeMap<PhysicalId, Instant>) -> Option<String> {
        let is_withdrawn =
            |chip| self.view().is_some_and(|view| view.condition(chip) == ChipCondition::Withdrawn);
        resting.retain(|chip, until| is_withdrawn(*chip) && Instant::now() < *until);
        let PendingCleanup { to_list, unclaimed, .. } = self.cleanup(cores);
        let mut trouble = None;
        for chip in to_list.into_iter().chain(unclaimed.into_keys()) {
            if !resting.contains_key(&chip) {
                let _guard = self.allocate_lock.lock().await;
                let failure = self.sweep(cores, |other| other == chip, None).await;
                resting.extend(
                    (failure.is_some() && is_withdrawn(chip))
                        .then(|| (chip, Instant::now() + FAULTY_CHIP_EVERY)),
                );
                trouble = trouble.or(failure);
            }
        }
        trouble
    }

    fn cleanup(&self, cores: &Cores) -> PendingCleanup {
        self.view().iter().for_each(|view| self.publish(view));
        cores.cleanup.borrow().clone()
    }

    /// Call it under `allocate_lock`, so that no vNPU is between its creation and its claim. Returns any
    /// failure.
    pub(super) async fn sweep(
        &self,
        cores: &Cores,
        is_chosen: impl Fn(PhysicalId) -> bool,
        admitting: Option<&Pod>,
    ) -> Option<String> {
        let mut trouble = None;
        let to_list: Vec<_> = self.cleanup(cores).to_list.into_iter().filter(|it| is_chosen(*it)).collect();
        if !to_list.is_empty() {
            let failure = self.run_job(cores, Job::List(to_list)).await.failure;
            trouble = failure.map(|cause| format!("cannot list vNPUs: {cause}"));
        }
        let mut unclaimed = self.cleanup(cores).unclaimed;
        unclaimed.retain(|chip, _| is_chosen(*chip));
        if unclaimed.is_empty() {
            return trouble;
        }
        let evidence = match self.gather_evidence(admitting).await {
            Ok(evidence) => evidence,
            Err(cause) => return Some(format!("no vNPU is destroyed while {cause}")),
        };
        for (chip, mut vnpus) in unclaimed {
            let view = self.view()?;
            vnpus.retain(|vnpu| evidence.shows_unused(&view, &cores.state().claims, chip, vnpu));
            if !vnpus.is_empty() {
                trouble = self.destroy(cores, chip, vnpus).await.or(trouble);
            }
        }
        trouble
    }

    /// Our watches go stale while the kubelet or the API server is down, so both are asked afresh.
    async fn gather_evidence(&self, admitting: Option<&Pod>) -> Result<UsageEvidence, String> {
        let listing = pod_resources::list(&self.options.pod_resources_socket).await;
        let listing = listing.map_err(|error| format!("the kubelet does not answer: {error}"))?;
        let client = self.client.as_ref().ok_or("there is no API server")?;
        let pods = pods::list(client, &self.options.node_name).await;
        let pods = pods.map_err(|error| format!("the API server does not answer: {error}"))?;
        Ok(UsageEvidence { listing, pods, admitting: admitting.map(|pod| pod.uid.clone()) })
    }

    /// Returns any failure. A vNPU that survives stays in the pending clean-up.
    pub(super) async fn destroy(&self, cores: &Cores, chip: PhysicalId, vnpus: Vec<Vnpu>) -> Option<String> {
        let report = self.run_job(cores, Job::Destroy { chip, vnpus: vnpus.clone() }).await;
        for vnpu in vnpus.iter().filter(|it| report.chips.get(&chip).is_some_and(|left| !left.contains(it))) {
            tracing::info!("destroyed the unused vNPU {} ({}) on npu{chip}", vnpu.id, vnpu.template);
        }
        report.failure.map(|cause| format!("cannot destroy an unused vNPU on npu{chip}: {cause}"))
    }
}
