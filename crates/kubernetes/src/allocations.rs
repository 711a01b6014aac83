//! Turns the kubelet's table and the pods into the core's holders. It does no I/O.

use std::collections::BTreeMap;

use chipmedic_core::{Allocations, Devices, Holder, HolderId};

use crate::{
    DeviceKey, Pod, PodName, Pods, ResourceName,
    holders::{self, Table},
    pods::{Origin, Phase},
};

/// What a vendor's resources and ids stand for.
pub trait Naming {
    fn is_ours(&self, resource: &ResourceName) -> bool;
    fn all(&self) -> Devices;
    fn meaning(&self, key: &DeviceKey) -> Meaning;

    /// The devices that the scheduler has picked for the pod, or that are on record for it.
    fn named(&self, _: &Pod) -> Option<Devices> {
        None
    }

    /// Those who hold devices by other means than a device plugin's resource.
    fn claimants(&self, _: &Table, _: &Pods) -> Vec<(Holder, Meaning)> {
        Vec::new()
    }
}

pub enum Meaning {
    Surely(Devices),
    Perhaps(Devices),
    /// The devices should be known in a moment, so no recovery is cancelled for this.
    Pending,
}

/// `pods` must have been read before the kubelet was asked for `table`. The caller adds the fences.
pub fn allocations(table: &Table, pods: &Pods, naming: &impl Naming) -> Allocations {
    let (mut claims, mut is_complete) = (naming.claimants(table, pods), table.complete);
    for (key, holder) in table.holders.iter().filter(|(key, _)| naming.is_ours(&key.resource)) {
        let holder = match holder {
            holders::Holder::Granted => {
                unevictable("granted", "a pod that the kubelet is admitting".to_owned())
            }
            holders::Holder::Unlisted(uid) => unevictable(&uid.0, format!("the pod with the UID {uid}")),
            holders::Holder::Pod(owner) => {
                let pod = pods.get(&owner.name);
                // The kubelet gives only names, so until it has taken a pod on it may mean an earlier one.
                is_complete &= pod.is_none_or(|pod| owner.is(pod) && pod.admitted.is_some());
                let unknown = || unevictable(&owner.name.to_string(), holder_name(&owner.name));
                pod.filter(|pod| owner.is(pod)).map_or_else(unknown, of_holder)
            }
        };
        claims.push((holder, naming.meaning(key)));
    }
    for pod in pods.iter().filter(|pod| pod.is_live()) {
        let listed =
            |resource: &ResourceName| table.held_by(pod).filter(|key| key.resource == *resource).count();
        // The kubelet lists an init container's devices only as far as a later container takes them over.
        let held = |resource| match pod.phase {
            Phase::Pending => pod.peak_request(resource),
            _ => pod.lasting_request(resource),
        };
        let mut resources =
            pod.containers.iter().flat_map(|it| it.limits.keys()).filter(|it| naming.is_ours(it));
        if resources.any(|resource| listed(resource) < held(resource)) {
            // What the scheduler has promised is as good as held: our refusal would fail the pod for good.
            let meaning = match naming.named(pod) {
                Some(devices) => Meaning::Surely(devices),
                None if pod.admitted.is_none() => Meaning::Pending,
                None => Meaning::Perhaps(naming.all()),
            };
            claims.push((of_holder(pod), meaning));
        }
    }
    let mut holders = BTreeMap::<HolderId, Holder>::new();
    for (holder, meaning) in claims {
        let holder = holders.entry(holder.id.clone()).or_insert(holder);
        holder.is_evictable &= matches!(meaning, Meaning::Surely(_));
        match meaning {
            Meaning::Surely(devices) | Meaning::Perhaps(devices) => holder.devices.extend(devices),
            Meaning::Pending => is_complete = false,
        }
    }
    let holders = holders.into_values().filter(|holder| !holder.devices.is_empty()).collect();
    Allocations { holders, is_complete, ..Allocations::default() }
}

/// The pods that must leave before the node reboots.
pub fn pods_to_drain(pods: &Pods, own_pod: Option<&PodName>) -> Vec<Holder> {
    let must_leave =
        |pod: &&Pod| pod.is_live() && pod.origin == Origin::Ordinary && Some(&pod.full_name()) != own_pod;
    pods.iter().filter(must_leave).map(of_pod).collect()
}

/// What the history calls a pod.
pub fn holder_name(pod: &PodName) -> String {
    format!("pod {pod}")
}

fn of_holder(pod: &Pod) -> Holder {
    let holder = of_pod(pod);
    Holder { is_evictable: holder.is_evictable && pod.admitted.is_some(), ..holder }
}

pub(crate) fn of_pod(pod: &Pod) -> Holder {
    Holder {
        is_evictable: pod.origin != Origin::Static,
        protection: pod.protection(),
        ..unevictable(&pod.uid.0, holder_name(&pod.full_name()))
    }
}

pub(crate) fn unevictable(id: &str, name: String) -> Holder {
    Holder {
        id: HolderId::new(id),
        name,
        devices: Devices::new(),
        job: None,
        is_evictable: false,
        protection: Default::default(),
    }
}

#[cfg(test)]
mod tests {
    use chipmedic_core::DeviceId;

    use super::*;
    use crate::{
        holders::Owner,
        pods::{Container, ContainerKind},
    };

    const CHIP: &str = "example.com/chip";

    struct TwoChips;

    impl Naming for TwoChips {
        fn is_ours(&self, resource: &ResourceName) -> bool {
            resource.0 == CHIP
        }

        fn all(&self) -> Devices {
            ["a", "b"].map(DeviceId::new).into()
        }

        fn meaning(&self, key: &DeviceKey) -> Meaning {
            let chip = self.all().take(&DeviceId::new(&key.id.0));
            chip.map_or(Meaning::Perhaps(self.all()), |chip| Meaning::Surely([chip].into()))
        }
    }

    fn pod(phase: Phase, requests: &[(ContainerKind, usize)]) -> Pod {
        let container =
            |&(kind, count): &_| Container { name: "c".into(), kind, limits: [(CHIP.into(), count)].into() };
        let (containers, admitted) =
            (requests.iter().map(container).collect(), Some(jiff::Timestamp::UNIX_EPOCH));
        Pod { name: "job".into(), uid: "uid".into(), phase, containers, admitted, ..Pod::default() }
    }

    /// With the kubelet listing these ids for the pod `job` that had the uid `uid`.
    fn verdict(pod: Pod, ids: &[&str]) -> String {
        let owner = holders::Holder::Pod(Owner { name: pod.full_name(), uid: Some("uid".into()) });
        let held = ids.iter().map(|&id| (DeviceKey { resource: CHIP.into(), id: id.into() }, owner.clone()));
        let all =
            allocations(&Table { complete: true, holders: held.collect() }, &Pods::listed([pod]), &TwoChips);
        let words = all.holders.iter().map(|it| {
            let devices: String = it.devices.iter().map(DeviceId::as_str).collect();
            format!("{} {} {devices}", it.id, if it.is_evictable { "holds" } else { "blocks" })
        });
        words.chain((!all.is_complete).then(|| "incomplete".to_owned())).collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn only_a_known_pod_that_surely_holds_its_devices_is_evictable() {
        let job = || pod(Phase::Running, &[(ContainerKind::Main, 1)]);
        assert_eq!(verdict(job(), &["a"]), "uid holds a");
        assert_eq!(verdict(job(), &["?"]), "uid blocks ab");
        assert_eq!(verdict(job(), &[]), "uid blocks ab");
        assert_eq!(verdict(Pod { origin: Origin::Static, ..job() }, &["a"]), "uid blocks a");
        assert_eq!(verdict(Pod { admitted: None, ..job() }, &["a"]), "uid blocks a, incomplete");
        let namesake = Pod { uid: "next".into(), containers: vec![], ..job() };
        assert_eq!(verdict(namesake, &["a"]), "/job blocks a, incomplete");
        assert_eq!(verdict(Pod { phase: Phase::Ended, admitted: None, ..job() }, &[]), "");
    }

    #[test]
    fn an_init_container_may_hold_any_device_until_it_has_ended() {
        let with = |phase, init| pod(phase, &[(ContainerKind::Init, init), (ContainerKind::Main, 1)]);
        assert_eq!(verdict(with(Phase::Pending, 2), &["a"]), "uid blocks ab");
        assert_eq!(verdict(with(Phase::Pending, 1), &["a"]), "uid holds a");
        assert_eq!(verdict(with(Phase::Running, 2), &["a"]), "uid holds a");
    }

    #[test]
    fn a_drain_spares_daemons_static_pods_ended_pods_and_ourselves() {
        let named = |name: &str, origin, phase| Pod { name: name.into(), origin, phase, ..Pod::default() };
        let own = named("own", Origin::Ordinary, Phase::Running);
        let pods = Pods::listed([
            own.clone(),
            named("daemon", Origin::DaemonSet, Phase::Running),
            named("static", Origin::Static, Phase::Running),
            named("done", Origin::Ordinary, Phase::Ended),
            named("web", Origin::Ordinary, Phase::Pending),
        ]);
        let names: Vec<_> =
            pods_to_drain(&pods, Some(&own.full_name())).into_iter().map(|it| it.name).collect();
        assert_eq!(names, ["pod /web"]);
    }
}
