//! The rules of who holds which device. No clock and no I/O.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use super::checkpoint::Record;
use crate::{
    DeviceKey, Pod, PodName, PodUid, Pods,
    pod_resources::Listing,
    pods::{ContainerKind, Phase},
};

/// The kubelet lists a grant as soon as it has our answer. One that stays unlisted belongs to a pod that
/// was then refused for another reason, or that has ended already.
const GRANT_GRACE: Duration = Duration::from_secs(10);
/// A kubelet that has just started lists no pod until the API server has told it of them. Without a pod
/// watch of our own, only time tells that from a pod's end.
const RELISTED_WITHIN: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Table {
    /// False until the kubelet has answered once: till then a device that is not here may be held.
    pub complete: bool,
    pub holders: BTreeMap<DeviceKey, Holder>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Holder {
    Pod(Owner),
    /// We have answered an Allocate, and the kubelet has yet to say for whom.
    Granted,
    /// Only the kubelet's checkpoint has it: an init container, or a pod that a new kubelet has yet to list.
    Unlisted(PodUid),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    pub name: PodName,
    /// The kubelet gives only names. This is the pod that had the name when it was asked, if we knew one.
    pub uid: Option<PodUid>,
}

impl Owner {
    pub fn is(&self, pod: &Pod) -> bool {
        self.uid.as_ref() == Some(&pod.uid)
    }

    /// A pod that the API server does not know may still run: a static one, or one deleted by force.
    fn has_ended(&self, pods: &Pods) -> bool {
        pods.get(&self.name).is_some_and(|pod| !pod.is_live())
    }
}

impl Table {
    /// The devices that the kubelet lists for this pod.
    pub(crate) fn held_by(&self, pod: &Pod) -> impl Iterator<Item = &DeviceKey> {
        let is_its = |holder: &Holder| matches!(holder, Holder::Pod(owner) if owner.is(pod));
        self.holders.iter().filter(move |(_, holder)| is_its(holder)).map(|(key, _)| key)
    }
}

#[derive(Default)]
pub struct Ledger {
    /// None until the kubelet has answered.
    listed: Option<BTreeMap<DeviceKey, Owner>>,
    grants: BTreeMap<DeviceKey, Instant>,
    /// The owners that a new kubelet has yet to list, and since when.
    awaited: BTreeMap<PodName, Instant>,
    /// The kubelet's checkpoint. It is empty where a pod watch gives the same facts.
    pub record: Record,
}

impl Ledger {
    pub fn grant(&mut self, device: DeviceKey, now: Instant) {
        // The kubelet hands out only what it has taken back.
        if let Some(listed) = &mut self.listed {
            listed.remove(&device);
        }
        self.grants.insert(device, now);
    }

    pub fn meet_new_kubelet(&mut self, now: Instant) {
        self.awaited = self.listed.iter().flatten().map(|(_, owner)| (owner.name.clone(), now)).collect();
    }

    /// `asked` is when the question was put: the answer says nothing about later grants. `pods` is
    /// as it was then.
    pub fn take_listing(&mut self, listing: &Listing, asked: Instant, pods: &Pods) {
        let mut listed = self.listed.take().unwrap_or_default();
        self.awaited.retain(|name, since| !listing.contains_key(name) && asked < *since + RELISTED_WITHIN);
        listed.retain(|_, owner| {
            let is_awaited = !pods.is_listed() && self.awaited.contains_key(&owner.name);
            !listing.contains_key(&owner.name)
                && (is_awaited || pods.get(&owner.name).is_some_and(|pod| owner.is(pod)))
        });
        for (name, devices) in listing {
            let uid = pods.get(name).map(|pod| &pod.uid);
            for device in devices.iter().filter(|it| self.grants.get(it).is_none_or(|&at| at < asked)) {
                listed.insert(device.clone(), Owner { name: name.clone(), uid: uid.cloned() });
            }
        }
        listed.retain(|_, owner| !owner.has_ended(pods));
        self.grants.retain(|device, &mut at| {
            !listed.contains_key(device)
                && (asked < at + GRANT_GRACE || pods.iter().any(|pod| may_hold_unlisted(pod, device)))
        });
        self.listed = Some(listed);
    }

    pub fn take_pods(&mut self, pods: &Pods) {
        if let Some(listed) = &mut self.listed {
            listed.retain(|_, owner| !owner.has_ended(pods));
        }
    }

    pub fn has_fresh_grant(&self, now: Instant) -> bool {
        self.grants.values().any(|&at| now < at + GRANT_GRACE)
    }

    pub fn table(&self) -> Table {
        let listed = self.listed.iter().flatten().map(|(it, owner)| (it.clone(), Holder::Pod(owner.clone())));
        let granted = self.grants.keys().map(|it| (it.clone(), Holder::Granted));
        let recorded = self.record.iter().map(|(it, uid)| (it.clone(), Holder::Unlisted(uid.clone())));
        Table { complete: self.listed.is_some(), holders: recorded.chain(listed).chain(granted).collect() }
    }
}

/// The kubelet never lists an init container's devices.
fn may_hold_unlisted(pod: &Pod, device: &DeviceKey) -> bool {
    pod.phase == Phase::Pending && pod.requests(&device.resource).any(|(kind, _)| kind == ContainerKind::Init)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pods::Container;

    const SECOND: Duration = Duration::from_secs(1);

    fn chip() -> DeviceKey {
        DeviceKey { resource: "example.com/chip".into(), id: "chip-0".into() }
    }

    fn pod(phase: Phase) -> Pod {
        Pod { name: "job".into(), uid: "1".into(), phase, ..Pod::default() }
    }

    fn listing() -> Listing {
        [(pod(Phase::Running).full_name(), [chip()].into())].into()
    }

    fn holder(ledger: &Ledger) -> Option<Holder> {
        ledger.table().holders.remove(&chip())
    }

    fn job() -> Option<Holder> {
        Some(Holder::Pod(Owner { name: pod(Phase::Running).full_name(), uid: Some("1".into()) }))
    }

    #[test]
    fn a_grant_counts_until_a_later_listing_has_it() {
        let (mut ledger, start) = (Ledger::default(), Instant::now());
        ledger.grant(chip(), start + SECOND);
        assert!(!ledger.table().complete);
        ledger.take_listing(&listing(), start, &Pods::default());
        assert_eq!(holder(&ledger), Some(Holder::Granted));
        ledger.take_listing(&listing(), start + 2 * SECOND, &Pods::listed([pod(Phase::Pending)]));
        assert_eq!(holder(&ledger), job());
        ledger.take_listing(&Listing::new(), start + 3 * SECOND, &Pods::default());
        assert_eq!(holder(&ledger), None);
    }

    #[test]
    fn an_unlisted_grant_lapses_unless_an_init_container_may_have_it() {
        let (mut ledger, start) = (Ledger::default(), Instant::now());
        ledger.grant(chip(), start);
        ledger.take_listing(&Listing::new(), start + GRANT_GRACE - SECOND, &Pods::default());
        assert_eq!(holder(&ledger), Some(Holder::Granted));

        let init =
            Container { name: "i".into(), kind: ContainerKind::Init, limits: [(chip().resource, 1)].into() };
        let pods = |phase| Pods::listed([Pod { containers: vec![init.clone()], ..pod(phase) }]);
        ledger.take_listing(&Listing::new(), start + GRANT_GRACE, &pods(Phase::Pending));
        assert_eq!(holder(&ledger), Some(Holder::Granted));
        ledger.take_listing(&Listing::new(), start + GRANT_GRACE, &pods(Phase::Running));
        assert_eq!(holder(&ledger), None);
    }

    #[test]
    fn a_pod_that_has_ended_holds_nothing() {
        let mut ledger = Ledger::default();
        ledger.take_listing(&listing(), Instant::now(), &Pods::listed([pod(Phase::Running)]));
        assert_eq!(holder(&ledger), job());
        let ended = Pods::listed([pod(Phase::Ended)]);
        ledger.take_pods(&ended);
        assert_eq!(holder(&ledger), None);
        ledger.take_listing(&listing(), Instant::now(), &ended);
        assert_eq!(holder(&ledger), None);
    }

    #[test]
    fn without_a_pod_watch_a_new_kubelet_gets_time_to_list_each_owner_again() {
        let (start, none) = (Instant::now(), Pods::default());
        for (relisted, held_after) in [(false, true), (true, false)] {
            let mut ledger = Ledger::default();
            ledger.take_listing(&listing(), start, &none);
            ledger.meet_new_kubelet(start);
            ledger.take_listing(&if relisted { listing() } else { Listing::new() }, start + SECOND, &none);
            ledger.take_listing(&Listing::new(), start + RELISTED_WITHIN - SECOND, &none);
            assert_eq!(holder(&ledger).is_some(), held_after);
            ledger.take_listing(&Listing::new(), start + RELISTED_WITHIN, &none);
            assert_eq!(holder(&ledger), None);
        }
    }

    #[test]
    fn a_kubelet_that_has_just_started_frees_no_live_pods_device() {
        let (mut ledger, pods) = (Ledger::default(), Pods::listed([pod(Phase::Running)]));
        ledger.take_listing(&listing(), Instant::now(), &pods);
        ledger.take_listing(&Listing::new(), Instant::now(), &pods);
        assert_eq!(holder(&ledger), job());
        let namesake = Pods::listed([Pod { uid: "2".into(), ..pod(Phase::Pending) }]);
        ledger.take_listing(&Listing::new(), Instant::now(), &namesake);
        assert_eq!(holder(&ledger), None);
    }
}
