//! Who holds which chip, and which of those are jobs that can be recovered in place. Pure.

use std::collections::BTreeSet;

use chipmedic_ascend::hardware::{CardType, PhysicalId, Usage};
use chipmedic_core::{Allocations, Devices, Job, Rank};
use chipmedic_kubernetes::{
    DeviceKey, Pod, Pods, ResourceName,
    allocations::{self, Meaning, Naming},
    holders::Table,
    pods::Phase,
};

use super::{
    view::{HeldDevices, View},
    volcano,
};
use crate::{HotReset, jobs::JobAddress};

const RANK_INDEX: &str = "hccl/rankIndex";
const NO_RANK: i64 = -1;

struct Chips<'a> {
    view: &'a View<'a>,
    held: &'a HeldDevices,
}

impl Naming for Chips<'_> {
    fn is_ours(&self, resource: &ResourceName) -> bool {
        self.view.is_ours(resource)
    }

    fn all(&self) -> Devices {
        self.view.inventory.hardware.chips.iter().map(|chip| chip.physical.device_id()).collect()
    }

    fn meaning(&self, key: &DeviceKey) -> Meaning {
        let chip = self.held.get(key).and_then(|it| self.view.names.chip_of_name(it.real.as_deref()?));
        chip.map_or(Meaning::Pending, |chip| Meaning::Surely([chip.device_id()].into()))
    }

    fn named(&self, pod: &Pod) -> Option<Devices> {
        let recorded = self.view.recorded_devices(pod).filter(|_| pod.phase != Phase::Pending);
        let names = recorded.or_else(|| volcano::promised(self.view, pod))?;
        let chips = names.iter().filter_map(|name| self.view.names.chip_of_name(name));
        Some(chips.map(PhysicalId::device_id).collect())
    }
}

/// `is_known` says whether the kubelet and the API server have given their lists. In any doubt the result is
/// incomplete, which allows no reset.
pub fn allocations(view: &View, held: &HeldDevices, pods: &Pods, is_known: bool) -> Allocations {
    // The usage decides which pods are jobs, and a job that seems to have gone is failed.
    if !view.inventory.is_usage_known {
        return Allocations::default();
    }
    let holders = held.iter().map(|(key, device)| (key.clone(), device.holder.clone())).collect();
    let mut allocations =
        allocations::allocations(&Table { complete: is_known, holders }, pods, &Chips { view, held });
    for holder in &mut allocations.holders {
        let chips = view.inventory.hardware.chips.iter().map(|chip| chip.physical);
        let chips = chips.filter(|chip| holder.devices.contains(&chip.device_id())).collect();
        let pod = pods.with_uid(&holder.id.as_str().into()).filter(|_| holder.is_evictable);
        holder.job = pod.and_then(|pod| job(view, pod, &chips));
    }
    Allocations { fences: view.inventory.closed_fences.clone(), ..allocations }
}

fn job(view: &View, pod: &Pod, chips: &BTreeSet<PhysicalId>) -> Option<Job> {
    let (hardware, usage) = (&view.inventory.hardware, view.inventory.usage);
    let is_candidate = view.options.hot_reset == HotReset::Jobs
        && hardware.card.is_910_family()
        && pod.phase == Phase::Running
        && !pod.terminating
        && pod.annotations.contains_key(&view.names.base_resource);
    let address = JobAddress::of(pod).filter(|_| is_candidate)?;
    // A training job on part of a ring is quicker to move than to recover in place.
    let is_whole_ring = |ring: &BTreeSet<PhysicalId>| ring.is_disjoint(chips) || ring.len() <= chips.len();
    let has_enough = match hardware.card {
        CardType::A3 => chips.len() >= hardware.chips.len(),
        _ => hardware.reset_groups(usage, None).iter().all(is_whole_ring),
    };
    let index = match (hardware.card, usage) {
        (CardType::A2, Usage::Infer) => NO_RANK,
        (_, Usage::Train) if !has_enough => return None,
        _ => pod.annotations.get(RANK_INDEX)?.trim().parse::<i32>().ok().filter(|it| *it >= -1)?.into(),
    };
    let mut by_logic_id: Vec<_> = chips.iter().map(|chip| hardware.chip(*chip)).collect::<Option<_>>()?;
    by_logic_id.sort_by_key(|chip| chip.logic);
    let first = index * i64::try_from(chips.len()).ok()?;
    let ranks = by_logic_id
        .into_iter()
        .zip(first..)
        .map(|(chip, rank)| (chip.physical.device_id(), Rank(if index == NO_RANK { NO_RANK } else { rank })));
    Some(Job {
        name: address.into(),
        ranks: ranks.collect(),
        is_one_unit: hardware.card == CardType::A3,
        needs_network: pod.annotations.get("distributed-job").is_some_and(|value| value == "true"),
    })
}
