//! Which of the free devices a container should get.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use super::{Device, Health};
use crate::KubeletId;

/// Keeps a container within as few groups as it can, breaks into the smallest that will do so that whole
/// ones stay free, and among equals does the same with NUMA nodes.
///
/// It cannot fail. Devices that are unknown or unhealthy come last, and if there are too few it gives fewer.
pub fn prefer(
    devices: &[Device],
    available: &[KubeletId],
    required: &[KubeletId],
    size: usize,
) -> Vec<KubeletId> {
    let mut taken = BTreeSet::new();
    let mut ids: Vec<_> = required.iter().filter(|&id| taken.insert(id)).collect();
    let offered: BTreeSet<_> = available.iter().collect();
    let (mut chosen, mut free): (Vec<_>, Vec<_>) = devices.iter().partition(|it| taken.contains(&it.id));
    free.retain(|it| it.health == Health::Healthy && offered.contains(&it.id));

    while ids.len() < size {
        let missing = size - ids.len();
        let by_group = ranking(&free, &chosen, missing, |it| it.group);
        let by_numa = ranking(&free, &chosen, missing, |it| it.numa_node);
        let best = (0..free.len()).min_by_key(|&index| (by_group[index], by_numa[index]));
        let Some(device) = best.map(|index| free.remove(index)) else { break };
        taken.insert(&device.id);
        ids.push(&device.id);
        chosen.push(device);
    }
    let missing = size.saturating_sub(ids.len());
    ids.extend(available.iter().filter(|&id| taken.insert(id)).take(missing));
    ids.into_iter().cloned().collect()
}

/// The lesser is the better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    is_new_to_the_container: bool,
    fit: Fit,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    Enough { free: usize },
    TooFew { free: Reverse<usize> },
}

/// For each free device, the rank of the set that `set_of` puts it in.
fn ranking<K: Ord>(
    free: &[&Device],
    chosen: &[&Device],
    missing: usize,
    set_of: impl Fn(&Device) -> K,
) -> Vec<Rank> {
    let entered: BTreeSet<_> = chosen.iter().map(|it| set_of(it)).collect();
    let mut counts = BTreeMap::new();
    for device in free {
        *counts.entry(set_of(device)).or_insert(0) += 1;
    }
    let rank = |set| {
        let free = counts.get(&set).copied().unwrap_or(0);
        let fit = if free >= missing { Fit::Enough { free } } else { Fit::TooFew { free: Reverse(free) } };
        Rank { is_new_to_the_container: !entered.contains(&set), fit }
    };
    free.iter().map(|it| rank(set_of(it))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{GroupId, NumaNode};

    fn node(group_size: u32, numa_size: u32) -> Vec<Device> {
        let device = |n: u32| Device {
            id: KubeletId(n.to_string()),
            health: Health::Healthy,
            group: GroupId(n / group_size),
            numa_node: Some(NumaNode(n / numa_size)),
        };
        (0..8).map(device).collect()
    }

    /// Each character is an id.
    fn choose(devices: &[Device], available: &str, required: &str, size: usize) -> String {
        let ids = |text: &str| text.chars().map(|c| KubeletId(c.to_string())).collect::<Vec<_>>();
        let mut chosen = prefer(devices, &ids(available), &ids(required), size);
        chosen.sort();
        chosen.into_iter().map(|id| id.0).collect()
    }

    #[test]
    fn the_smallest_group_that_will_do_is_broken_into() {
        assert_eq!(choose(&node(4, 8), "012367", "", 2), "67");
        assert_eq!(choose(&node(4, 8), "012367", "", 3), "012");
        assert_eq!(choose(&node(2, 8), "023457", "", 3), "023");
    }

    #[test]
    fn required_devices_draw_the_rest_to_their_group() {
        assert_eq!(choose(&node(4, 8), "014567", "5", 2), "45");
        assert_eq!(choose(&node(4, 8), "014567", "055", 1), "05");
    }

    #[test]
    fn numa_decides_among_equals() {
        assert_eq!(choose(&node(8, 2), "12457", "", 2), "45");
        assert_eq!(choose(&node(1, 4), "23456", "", 3), "456");
    }

    #[test]
    fn every_choice_spans_the_fewest_groups_possible() {
        let devices = node(3, 2);
        let text =
            |mask: u32| (0..8).filter(|n| mask >> n & 1 == 1).map(|n| n.to_string()).collect::<String>();
        let groups = |ids: &str| ids.bytes().map(|id| (id - b'0') / 3).collect::<BTreeSet<_>>().len();
        for available in 1..256_u32 {
            for subset in (1..256_u32).filter(|subset| subset & !available == 0) {
                let other = text(subset);
                let chosen = choose(&devices, &text(available), "", other.len());
                assert_eq!(chosen.len(), other.len());
                assert!(groups(&chosen) <= groups(&other), "{chosen} rather than {other}");
            }
        }
    }

    #[test]
    fn a_lost_device_spoils_no_preference() {
        let mut devices = node(4, 4);
        devices[0].health = Health::Unhealthy;
        devices.remove(1);
        assert_eq!(choose(&devices, "01234567", "", 4), "4567");
        assert_eq!(choose(&devices, "0123", "", 2), "23");
        assert_eq!(choose(&devices, "123", "", 5), "123");
    }
}
