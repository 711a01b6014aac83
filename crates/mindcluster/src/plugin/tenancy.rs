//! Who holds which chip, and which of those are jobs that can be recovered in place. Pure.

use std::collections::{BTreeMap, BTreeSet};

use chipmedic_ascend::hardware::{CardType, PhysicalId, Usage};
use chipmedic_core::{self as core, HolderId, Job, Rank};
use chipmedic_kubernetes::{
    Pod, Pods,
    holders::Holder,
    pods::{ContainerKind, Origin, Phase},
};

use super::{
    view::{Holdings, View},
    volcano,
};
use crate::{HotReset, jobs::JobAddress};

const RANK_INDEX: &str = "hccl/rankIndex";
const NO_RANK: i64 = -1;

struct Tenant<'a> {
    name: String,
    pod: Option<&'a Pod>,
    chips: BTreeSet<PhysicalId>,
}

/// `is_known` says whether the kubelet has given its list. In any doubt the result is incomplete, which
/// allows no reset.
pub fn holdings(view: &View, held: &Holdings, pods: &Pods, is_known: bool) -> core::Holdings {
    // It decides which pods are jobs, and a job that seems to have gone is failed.
    if !view.stock.is_usage_known {
        return core::Holdings::default();
    }
    let mut is_complete = is_known && (pods.is_listed() || !view.options.publish);
    let mut tenants = BTreeMap::<String, Tenant>::new();
    let mut granted = BTreeSet::new();
    for holding in held.values() {
        let chip = holding.real.as_deref().and_then(|name| view.names.chip_of_name(name));
        is_complete &= chip.is_some();
        let Holder::Pod(owner) = &holding.holder else {
            granted.extend(chip);
            continue;
        };
        // The kubelet was asked before we knew the pod, and will be asked again at once.
        is_complete &= pods.get(&owner.name).is_none_or(|pod| owner.is(pod));
        let id = owner.uid.as_ref().map_or_else(|| owner.name.to_string(), ToString::to_string);
        let pod = pods.get(&owner.name).filter(|pod| owner.is(pod));
        let tenant = || Tenant { name: format!("pod {}", owner.name), pod, chips: BTreeSet::new() };
        tenants.entry(id).or_insert_with(tenant).chips.extend(chip);
    }
    for pod in pods.iter().filter(|pod| pod.is_live()) {
        let requests =
            || pod.containers.iter().flat_map(|it| it.limits.iter().map(move |limit| (it.kind, limit)));
        let mut kinds = requests().filter(|(_, (resource, count))| view.is_ours(resource) && **count > 0);
        if kinds.clone().next().is_none() {
            continue;
        }
        let is_listed = tenants.contains_key(&pod.uid.0);
        // A kubelet that has just started lists no pod, and no kubelet lists what an init container has.
        let may_hold_more = match pod.phase {
            Phase::Pending => kinds.any(|(kind, _)| kind == ContainerKind::Init),
            _ => !is_listed,
        };
        // What Volcano has promised is as good as held: our refusal would fail the pod for good.
        let named = match pod.phase {
            Phase::Pending => volcano::promised(view, pod),
            _ if is_listed => continue,
            _ => view.recorded_devices(pod).or_else(|| volcano::promised(view, pod)),
        };
        let Some(named) = named else {
            is_complete &= !may_hold_more || !granted.is_empty();
            continue;
        };
        let tenant =
            || Tenant { name: format!("pod {}", pod.full_name()), pod: Some(pod), chips: BTreeSet::new() };
        let chips = named.iter().filter_map(|name| view.names.chip_of_name(name));
        tenants.entry(pod.uid.0.clone()).or_insert_with(tenant).chips.extend(chips);
    }
    if !granted.is_empty() {
        let name = "a pod that the kubelet is admitting".to_owned();
        tenants.insert("granted".to_owned(), Tenant { name, pod: None, chips: granted });
    }
    let holders = tenants.into_iter().map(|(id, Tenant { name, pod, chips })| core::Holder {
        id: HolderId::new(id),
        name,
        is_evictable: pod.is_some_and(|pod| pod.origin != Origin::Static),
        job: pod.and_then(|pod| job(view, pod, &chips)),
        devices: chips.iter().map(|chip| chip.device_id()).collect(),
    });
    core::Holdings { holders: holders.collect(), is_complete, fences: view.stock.fences.clone() }
}

fn job(view: &View, pod: &Pod, chips: &BTreeSet<PhysicalId>) -> Option<Job> {
    let (hardware, usage) = (&view.stock.hardware, view.stock.usage);
    let is_candidate = view.options.hot_reset == HotReset::Jobs
        && hardware.card.is_910_family()
        && pod.phase == Phase::Running
        && !pod.terminating
        && pod.annotations.contains_key(view.names.base_resource());
    let address = JobAddress::of(pod).filter(|_| is_candidate)?;
    // A training job on part of a ring is quicker to move than to mend.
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
