//! How much of each chip is taken, for the kubelet and for Volcano. Pure.

use std::collections::{BTreeMap, BTreeSet};

use chipmedic_kubernetes::{Pod, Pods, pods::Phase};

use super::quota::Quota;
use crate::{
    names::PublicDevice,
    plugin::view::{HeldDevices, PER_CHIP, View},
};

/// Each of the kubelet's ids with the chip whose health it shows. A held id shows the chip behind it, and the
/// free ids make each chip up to a hundred: their own, as far as that has room.
pub fn pair<'a>(chips: &[&'a PublicDevice], held: &BTreeMap<&str, &str>) -> Vec<(String, &'a PublicDevice)> {
    let ids: Vec<(String, usize)> = (0..chips.len())
        .flat_map(|own| (0..PER_CHIP).map(move |share| (format!("{}-{share}", chips[own].name), own)))
        .collect();
    let behind = |id: &str| held.get(id).and_then(|name| chips.iter().position(|chip| chip.name == *name));
    let mut places: Vec<Option<usize>> = ids.iter().map(|(id, _)| behind(id)).collect();
    let mut room = vec![PER_CHIP; chips.len()];
    for &place in places.iter().flatten() {
        room[place] = room[place].saturating_sub(1);
    }
    for (place, &(_, own)) in places.iter_mut().zip(&ids) {
        if place.is_none() && room[own] > 0 {
            (*place, room[own]) = (Some(own), room[own] - 1);
        }
    }
    let mut spare = room.into_iter().enumerate().flat_map(|(place, room)| std::iter::repeat_n(place, room));
    let pairs = ids.into_iter().zip(places);
    pairs.map(|((id, own), place)| (id, chips[place.or_else(|| spare.next()).unwrap_or(own)])).collect()
}

#[derive(Default)]
struct Taken {
    cores: usize,
    memory_mb: u64,
}

/// The chips in use that have both cores and memory left. A pod with no quota has its chips to itself.
pub fn with_room(view: &View, held: &HeldDevices, pods: &Pods) -> BTreeSet<String> {
    let mut taken = BTreeMap::<String, Taken>::new();
    for name in held.values().filter_map(|device| device.real.clone()) {
        taken.entry(name).or_default().cores += 1;
    }
    let base = view.base_resource();
    for pod in pods.iter().filter(|pod| pod.is_live() && pod.lasting_request(&base) > 0) {
        let (listed, quota) = (listed_chips(held, pod), Quota::of(pod).ok());
        // A kubelet that has just started lists no pod, though their containers run.
        let is_unlisted = listed.is_empty() && pod.phase == Phase::Running;
        let chips = if is_unlisted { view.recorded_devices(pod).unwrap_or_default() } else { listed };
        for name in chips {
            let taken = taken.entry(name).or_default();
            taken.cores += quota.map_or(PER_CHIP, |quota| if is_unlisted { quota.cores } else { 0 });
            taken.memory_mb += quota.map_or(0, |quota| u64::from(quota.memory_mb));
        }
    }
    let memory_mb = view.inventory.hardware.hbm_mb.unwrap_or(u64::MAX);
    taken.retain(|_, taken| taken.cores < PER_CHIP && taken.memory_mb < memory_mb);
    taken.into_keys().collect()
}

fn listed_chips(held: &HeldDevices, pod: &Pod) -> Vec<String> {
    let chips = held.values().filter(|device| device.is_of(pod)).filter_map(|it| it.real.as_ref());
    BTreeSet::from_iter(chips).into_iter().cloned().collect()
}
