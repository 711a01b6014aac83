//! Tells a plugin that calls devices unhealthy from one that is away, or lists fewer. It does no I/O.
//!
//! The node's capacity counts what a plugin lists, and its allocatable what the plugin calls healthy. A plugin
//! that is set to offer fewer lowers both. One that is away leaves none healthy, and the kubelet zeroes its capacity
//! five minutes later.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use chipmedic_agent::backend::{Resolved, ResourceMap};
use chipmedic_core::{DeviceId, Devices, Tick};
use k8s_openapi::api::core::v1::Node;

use crate::{KubeletId, Pod, PodUid, ResourceName, allocatable::Allocatable, pods::count};

const SOME_MISSING_FOR: Duration = Duration::from_mins(1);
/// Longer than the kubelet keeps the capacity of a plugin that has gone.
const ALL_MISSING_FOR: Duration = Duration::from_mins(7);

type IsResource = fn(&str) -> bool;

pub struct Look<'a> {
    pub is_resource: IsResource,
    /// How the names begin under which the devices and their slices are offered.
    pub device_resources: &'a [&'a str],
    pub map: &'a dyn ResourceMap,
    pub node: &'a Node,
    pub allocatable: &'a Allocatable,
    pub plugin: Option<&'a Pod>,
}

#[derive(Debug, PartialEq)]
pub struct Shortfall {
    pub resource: ResourceName,
    pub capacity: usize,
    pub offered: usize,
    /// The devices behind what is missing, if that is certain.
    pub devices: Option<Devices>,
}

/// What must stay the same for a shortfall to have lasted.
#[derive(PartialEq)]
struct Spell {
    capacity: usize,
    is_all_missing: bool,
    plugin: Option<(PodUid, u32)>,
}

#[derive(Default)]
pub struct Judge {
    /// Each resource's ids, from when none was missing.
    complete: Allocatable,
    spells: BTreeMap<ResourceName, (Spell, Tick)>,
}

/// Each of the vendor's resources with its capacity and its allocatable count.
pub fn counts(node: &Node, is_resource: IsResource) -> Vec<(ResourceName, usize, usize)> {
    let Some(status) = &node.status else { return Vec::new() };
    let ours = status.capacity.iter().flatten().filter(|(name, _)| is_resource(name));
    ours.filter_map(|(name, capacity)| {
        let allocatable = status.allocatable.as_ref()?.get(name)?;
        Some((name.as_str().into(), count(&capacity.0)?, count(&allocatable.0)?))
    })
    .collect()
}

pub fn is_short(node: &Node, is_resource: IsResource) -> bool {
    counts(node, is_resource).iter().any(|(_, capacity, allocatable)| allocatable < capacity)
}

impl Judge {
    pub fn look_afresh(&mut self) {
        self.spells.clear();
    }

    /// The shortfalls that have lasted. None while it is too early to tell, or the node's status is out of date.
    pub fn shortfalls(&mut self, look: &Look, now: Tick) -> Option<Vec<Shortfall>> {
        let (mut earlier, none) = (std::mem::take(&mut self.spells), BTreeSet::new());
        let (mut lasting, mut is_in_doubt) = (Vec::new(), false);
        for (resource, capacity, offered) in counts(look.node, look.is_resource) {
            let ids = look.allocatable.get(&resource).unwrap_or(&none);
            if ids.len() != offered {
                is_in_doubt = true;
            } else if offered >= capacity {
                self.complete.insert(resource, ids.clone());
            } else if self.is_of_devices(look, &resource, ids) && (offered > 0 || look.plugin.is_some()) {
                // A plugin that keeps crashing may never be seen with a device, yet keep its capacity.
                let plugin = look.plugin.map(|pod| (pod.uid.clone(), pod.restarts));
                let spell = Spell { capacity, is_all_missing: offered == 0, plugin };
                let since = earlier.remove(&resource).filter(|(it, _)| *it == spell).map_or(now, |it| it.1);
                self.spells.insert(resource.clone(), (spell, since));
                if now.since(since) >= if offered == 0 { ALL_MISSING_FOR } else { SOME_MISSING_FOR } {
                    let devices = self
                        .by_memory(look, &resource, ids, capacity)
                        .or_else(|| by_count(look, &resource, capacity - offered));
                    lasting.push(Shortfall { resource, capacity, offered, devices });
                } else {
                    is_in_doubt = true;
                }
            }
        }
        (!lasting.is_empty() || !is_in_doubt).then_some(lasting)
    }

    /// The vendor's network cards have resources of the same domain.
    fn is_of_devices(&self, look: &Look, resource: &ResourceName, ids: &BTreeSet<KubeletId>) -> bool {
        match ids.first().or_else(|| self.complete.get(resource)?.first()) {
            Some(id) => look.device(resource, id).is_some(),
            None => look.device_resources.iter().any(|it| resource.0.starts_with(it)),
        }
    }

    fn by_memory(
        &self,
        look: &Look,
        resource: &ResourceName,
        ids: &BTreeSet<KubeletId>,
        capacity: usize,
    ) -> Option<Devices> {
        let all = self.complete.get(resource).filter(|all| all.len() == capacity && all.is_superset(ids))?;
        all.difference(ids).map(|id| look.device(resource, id).cloned()).collect()
    }
}

/// Whole devices all have as many replicas, so those with fewer are the ones, if that explains all that is missing.
fn by_count(look: &Look, resource: &ResourceName, missing: usize) -> Option<Devices> {
    let whole = look.map.offers().into_iter().filter(|offer| offer.obstacle.is_none());
    let mut replicas: BTreeMap<DeviceId, usize> = whole.map(|offer| (offer.id, 0)).collect();
    for id in look.allocatable.get(resource)? {
        *replicas.get_mut(look.device(resource, id)?)? += 1;
    }
    for (other, ids) in
        look.allocatable.iter().filter(|(other, _)| *other != resource && (look.is_resource)(&other.0))
    {
        ids.iter().filter_map(|id| look.device(other, id)).for_each(|device| _ = replicas.remove(device));
    }
    let most = replicas.values().copied().max()?;
    replicas.retain(|_, count| *count < most);
    (replicas.values().map(|count| most - count).sum::<usize>() == missing)
        .then(|| replicas.into_keys().collect())
}

impl Look<'_> {
    fn device(&self, resource: &ResourceName, id: &KubeletId) -> Option<&DeviceId> {
        match self.map.resolve(&resource.0, &id.0) {
            Resolved::On(device, _) => Some(device),
            Resolved::PerhapsOn(_) | Resolved::Elsewhere | Resolved::Unknown => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use chipmedic_agent::backend::Offer;
    use serde_json::{Map, Value, from_value, json};

    use super::*;

    const CHIP: &str = "x.io/chip";
    const PART: &str = "x.io/part";

    /// An id begins with its device's name. The device `m` is split, and is not offered whole.
    struct Chips([DeviceId; 3]);

    impl ResourceMap for Chips {
        fn devices(&self) -> Devices {
            self.0.iter().cloned().collect()
        }

        fn resolve(&self, _: &str, id: &str) -> Resolved<'_> {
            self.0
                .iter()
                .find(|it| id.starts_with(it.as_str()))
                .map_or(Resolved::Unknown, |it| Resolved::On(it, None))
        }

        fn offers(&self) -> Vec<Offer> {
            let offer = |id: &DeviceId| Offer {
                slices: None,
                id: id.clone(),
                minor: None,
                numa_node: None,
                obstacle: (id.as_str() == "m").then_some("is split"),
            };
            self.0.iter().map(offer).collect()
        }
    }

    /// A resource with the node's capacity and allocatable, and the ids that the kubelet lists.
    type Seen<'a> = (&'a str, usize, usize, &'a str);

    fn verdict(judge: &mut Judge, minute: u64, seen: &[Seen], restarts: Option<u32>) -> String {
        let of = |count: fn(&Seen) -> usize| -> Map<String, Value> {
            seen.iter().map(|it| (it.0.to_owned(), count(it).to_string().into())).collect()
        };
        let node =
            from_value(json!({"status": {"capacity": of(|it| it.1), "allocatable": of(|it| it.2)}})).unwrap();
        let allocatable =
            seen.iter().map(|it| (it.0.into(), it.3.split_whitespace().map(Into::into).collect())).collect();
        let plugin = restarts.map(|restarts| Pod { restarts, ..Pod::default() });
        let look = Look {
            is_resource: |name| name.starts_with("x.io/"),
            device_resources: &[CHIP, PART],
            map: &Chips(["a", "b", "m"].map(DeviceId::new)),
            node: &node,
            allocatable: &allocatable,
            plugin: plugin.as_ref(),
        };
        let Some(shortfalls) = judge.shortfalls(&look, from_value((minute * 60_000).into()).unwrap()) else {
            return "unsure".to_owned();
        };
        let named = |it: &Shortfall| {
            it.devices.as_ref().map_or("?".to_owned(), |all| all.iter().map(DeviceId::as_str).collect())
        };
        shortfalls.iter().map(named).collect()
    }

    #[test]
    fn only_a_plugin_that_is_there_and_calls_a_device_unhealthy_is_reported() {
        // The verdicts are those at once, after a minute, and after seven.
        let cases: [(&[Seen], Option<u32>, [&str; 3]); 12] = [
            (&[(CHIP, 2, 1, "a")], None, ["unsure", "b", "b"]),
            (&[(CHIP, 4, 3, "a0 b0 b1")], None, ["unsure", "a", "a"]),
            (&[(PART, 3, 2, "m0 m1")], None, ["unsure", "?", "?"]),
            (&[(CHIP, 2, 0, "")], Some(0), ["unsure", "unsure", "?"]),
            (&[(PART, 1, 0, "")], Some(0), ["unsure", "unsure", "?"]),
            // It is away, is set to offer fewer, or has been and the node's status does not show that yet.
            (&[(CHIP, 2, 0, "")], None, [""; 3]),
            (&[(CHIP, 0, 0, "")], Some(0), [""; 3]),
            (&[(PART, 0, 0, "")], Some(0), [""; 3]),
            (&[(CHIP, 1, 1, "a")], Some(0), [""; 3]),
            (&[(CHIP, 2, 2, "a")], Some(0), ["unsure"; 3]),
            // These are not the vendor's accelerators.
            (&[("x.io/nic", 2, 1, "n0"), ("x.io/nics", 2, 0, "")], Some(0), [""; 3]),
            (&[("y.io/chip", 2, 1, "a")], Some(0), [""; 3]),
        ];
        for (seen, plugin, expected) in cases {
            let mut judge = Judge::default();
            assert_eq!(
                [0, 1, 7].map(|minute| verdict(&mut judge, minute, seen, plugin)),
                expected,
                "{seen:?}"
            );
        }
    }

    #[test]
    fn a_plugin_that_keeps_crashing_has_dropped_nothing() {
        let mut judge = Judge::default();
        for round in 0..5 {
            assert_eq!(verdict(&mut judge, u64::from(round) * 5, &[(CHIP, 2, 0, "")], Some(round)), "unsure");
        }
    }

    #[test]
    fn a_part_of_a_device_is_known_from_the_last_complete_list() {
        for (left, offered) in [("m0", 1), ("", 0)] {
            let mut judge = Judge::default();
            assert_eq!(verdict(&mut judge, 0, &[(PART, 2, 2, "m0 m1")], Some(0)), "");
            assert_eq!(
                [1, 8].map(|at| verdict(&mut judge, at, &[(PART, 2, offered, left)], Some(0))),
                ["unsure", "m"]
            );
        }
    }
}
