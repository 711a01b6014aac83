//! The pods that are on this node or have just left it, and what they held. It does no I/O.

use std::{collections::BTreeSet, sync::Arc};

use chipmedic_agent::workloads::{KEPT_FOR, Place, Stays, Strike, reaches, was_there};
use chipmedic_core::{DeviceId, Fault, PodOwner, Slice, Snapshot, Workload};
use jiff::{SignedDuration, Timestamp};

use crate::{
    DeviceKey, Pod, PodName, PodUid, Pods, allocations,
    holders::{Holder, Table},
};

/// The kubelet's times are cut to the second.
const ADMITTED_WITHIN: SignedDuration = SignedDuration::from_secs(1);

pub type Address = (PodName, PodUid);

pub struct RecentPod {
    pub address: Address,
    owner: Option<PodOwner>,
    /// When we first saw it. None if it was here before we looked.
    bound: Option<Timestamp>,
    admitted: Option<Timestamp>,
    left: Option<Timestamp>,
    devices: BTreeSet<Place>,
}

#[derive(Default)]
pub struct RecentPods {
    /// In the order of their arrival.
    pods: Vec<RecentPod>,
    has_looked: bool,
}

/// Without the API server there is only the kubelet's list, which has no UIDs and no times.
pub fn by_name_alone(table: &Table) -> (Arc<Pods>, Arc<Table>) {
    let (mut table, mut pods) = (table.clone(), Vec::new());
    for holder in table.holders.values_mut() {
        let Holder::Pod(owner) = holder else { continue };
        owner.uid = Some(PodUid(owner.name.to_string()));
        let PodName { namespace, name } = owner.name.clone();
        pods.push(Pod { namespace, name, uid: PodUid(owner.name.to_string()), ..Pod::default() });
    }
    (Arc::new(Pods::listed(pods)), Arc::new(table))
}

impl RecentPod {
    pub fn workload(&self) -> Workload {
        let (PodName { namespace, name }, uid) = self.address.clone();
        let uid = if self.lacks_uid() { String::new() } else { uid.0 };
        Workload::Pod { namespace, name, uid, owner: self.owner.clone() }
    }

    /// Whether it comes from [`by_name_alone`].
    fn lacks_uid(&self) -> bool {
        self.address.1.0.contains('/')
    }

    fn was_here(&self, time: Timestamp) -> bool {
        self.admitted.is_some_and(|admitted| was_there(admitted, self.left, time))
    }
}

impl RecentPods {
    pub fn update(
        &mut self,
        pods: &Pods,
        table: &Table,
        devices_of: impl Fn(&Pod, &[&DeviceKey]) -> BTreeSet<Place>,
        now: Timestamp,
    ) {
        for pod in pods.iter().filter(|pod| pod.is_live()) {
            if self.pods.iter().all(|it| it.address.1 != pod.uid || (it.lacks_uid() && it.left.is_some())) {
                let address = (pod.full_name(), pod.uid.clone());
                let (owner, bound) = (pod.owner.clone(), self.has_looked.then_some(now));
                self.pods.push(RecentPod {
                    address,
                    owner,
                    bound,
                    admitted: None,
                    left: None,
                    devices: BTreeSet::new(),
                });
            }
        }
        self.has_looked |= pods.is_listed();
        for recent in self.pods.iter_mut().filter(|it| it.left.is_none()) {
            let Some(pod) =
                pods.get(&recent.address.0).filter(|it| it.uid == recent.address.1 && it.is_live())
            else {
                recent.left.get_or_insert(now);
                continue;
            };
            // A pod that we saw arrive within the second of its admission was not there earlier in that second.
            let refined = |it: Timestamp| {
                recent
                    .bound
                    .filter(|bound| *bound > it && bound.duration_since(it) < ADMITTED_WITHIN)
                    .unwrap_or(it)
            };
            recent.admitted = if recent.lacks_uid() { recent.bound } else { pod.admitted.map(refined) };
            let devices = devices_of(pod, &table.held_by(pod).collect::<Vec<_>>());
            // The kubelet drops a dying pod from its list before the API server hears of its end.
            if !devices.is_empty() {
                recent.devices = devices;
            }
        }
        self.pods.retain(|it| it.left.is_none_or(|left| now.duration_since(left) < KEPT_FOR));
    }

    /// A time that is yet to come dates from before the clock was set back.
    pub fn allow_for_clock(&mut self, now: Timestamp) {
        self.pods.retain(|it| it.left <= Some(now));
        for recent in self.pods.iter_mut().filter(|it| it.admitted > Some(now)) {
            recent.admitted = Some(Timestamp::MIN);
        }
    }

    /// The pods that held the faulty accelerator at that time. A switch's fault strikes the holders of its
    /// vendor's devices, and a fault of the node the holders of any device.
    pub fn struck_by(
        &self,
        fault: &Fault,
        slice: Option<Slice>,
        time: Timestamp,
        snapshot: &Snapshot,
    ) -> impl Iterator<Item = &Address> {
        let is_struck = move |(id, its): &Place| {
            reaches(fault, id, snapshot) && slice.zip(*its).is_none_or(|(named, its)| named == its)
        };
        let struck = self.pods.iter().filter(move |it| it.was_here(time) && it.devices.iter().any(is_struck));
        struck.map(|it| &it.address)
    }

    /// Also those that had a process on the device without holding it.
    pub fn hit_by(&self, strike: &Strike, stays: &Stays, snapshot: &Snapshot) -> Vec<&RecentPod> {
        let uids: BTreeSet<&String> = stays.struck_by(strike, snapshot).flat_map(|it| &it.pods).collect();
        let held = |pod: &RecentPod| {
            pod.was_here(strike.time) && pod.devices.iter().any(|it| strike.hits(it, snapshot))
        };
        self.pods.iter().filter(|it| held(it) || uids.contains(&it.address.1.0)).collect()
    }

    pub fn holds(&self, pod: &Address, device: &DeviceId) -> bool {
        self.pods.iter().any(|it| it.address == *pod && it.devices.iter().any(|(id, _)| id == device))
    }

    /// The pod that had this name in the history at that time.
    pub fn called(&self, holder: &str, time: Timestamp) -> Option<&Address> {
        let mut stayed = self.pods.iter().filter(|it| it.left.is_none_or(|left| left >= time));
        stayed.find(|it| allocations::holder_name(&it.address.0) == holder).map(|it| &it.address)
    }

    /// As [`Self::called`], for a time so long ago that the pod may be forgotten and another have its name.
    pub fn named(&self, holder: &str, time: Timestamp) -> Option<&RecentPod> {
        let address = self.called(holder, time)?;
        self.pods
            .iter()
            .find(|it| it.address == *address && it.admitted.or(it.bound).is_none_or(|came| came <= time))
    }
}

#[cfg(test)]
mod tests {
    use chipmedic_core::{DeviceState, DeviceView};
    use serde_json::json;

    use super::*;
    use crate::holders::Owner;

    #[test]
    fn a_fault_strikes_the_pod_that_has_just_left_but_not_one_that_came_after_it() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let mut recent_pods = RecentPods::default();
        for (name, second) in [("first", 0), ("second", 100)] {
            let pod =
                Pod { name: name.into(), uid: name.into(), admitted: Some(at(second)), ..Pod::default() };
            let key = DeviceKey { resource: "example.com/chip".into(), id: "3".into() };
            let holder = Holder::Pod(Owner { name: pod.full_name(), uid: Some(pod.uid.clone()) });
            let table = Table { complete: true, holders: [(key, holder)].into() };
            recent_pods.update(
                &Pods::listed([pod]),
                &table,
                |_, held| held.iter().map(|key| (DeviceId::new(&key.id.0), None)).collect(),
                at(second),
            );
        }
        let struck = |chip: &str, second| {
            let info = json!({"id": chip, "vendor": "ascend", "kind": "accelerator", "prefix": "npu"});
            let fault = json!({
                "id": 1, "device": {"name": "npu", "info": info}, "code": "ascend:80E18402", "level": "reset",
                "ends": "reset", "since": at(second), "message": "", "meaning": "", "reports": [],
            });
            let fault = serde_json::from_value(fault).unwrap();
            recent_pods
                .struck_by(&fault, None, at(second), &Snapshot::default())
                .map(|it| it.0.name.clone())
                .collect::<Vec<_>>()
        };
        assert_eq!(struck("3", 99), ["first"]);
        assert_eq!(struck("3", 109), ["first", "second"]);
        assert_eq!(struck("3", 110), ["second"]);
        assert_eq!(struck("4", 109), [""; 0]);

        recent_pods.allow_for_clock(at(50));
        assert_eq!(recent_pods.pods.iter().map(|it| it.admitted).collect::<Vec<_>>(), [Some(Timestamp::MIN)]);
    }

    #[test]
    fn a_switchs_fault_spares_the_pods_of_another_vendor() {
        let now = Timestamp::UNIX_EPOCH;
        let device = |id, vendor, kind| json!({"name": id, "info": {"id": id, "vendor": vendor, "kind": kind, "prefix": ""}});
        let view = |id, vendor| DeviceView {
            device: serde_json::from_value(device(id, vendor, "accelerator")).unwrap(),
            state: DeviceState::Healthy,
            effects: Default::default(),
            listed_this_boot: true,
            faults: Vec::new(),
            withdrawn_by: None,
            checks_run: BTreeSet::new(),
            checks_in_doubt: BTreeSet::new(),
            measures: Default::default(),
            hold: None,
            waiting_on: None,
            attempts: 0,
            group: BTreeSet::new(),
        };
        let snapshot =
            Snapshot { devices: vec![view("gpu", "nvidia"), view("npu", "ascend")], ..Snapshot::default() };
        let pod =
            |name: &str| Pod { name: name.into(), uid: name.into(), admitted: Some(now), ..Pod::default() };
        let (pods, mut recent_pods) =
            (Pods::listed(["gpu", "npu", "unlisted"].map(pod)), RecentPods::default());
        recent_pods.update(&pods, &Table::default(), |pod, _| [(DeviceId::new(&pod.name), None)].into(), now);
        let struck = |device| {
            let fault = json!({
                "id": 1, "device": device, "code": "sxid:1", "level": "reset", "ends": "reset", "since": now,
                "message": "", "meaning": "", "reports": [],
            });
            let fault = serde_json::from_value(fault).unwrap();
            recent_pods
                .struck_by(&fault, None, now, &snapshot)
                .map(|it| it.0.name.clone())
                .collect::<Vec<_>>()
        };
        assert_eq!(struck(device("switch", "nvidia", "switch")), ["gpu", "unlisted"]);
        assert_eq!(struck(json!(null)), ["gpu", "npu", "unlisted"]);
    }
}
