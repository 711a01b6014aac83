//! Which real device is behind each of the kubelet's ids, and which pods have been served.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use chipmedic_kubernetes::{
    KubeletId, Pod, PodName, PodUid, Pods,
    holders::{Holder, Table},
    wire::plugin::Mount,
};
use tokio::time::Instant;

use super::assignment::{annotation, assigned};
use crate::plugin::{
    refusal::{AnnotationProblem, Refusal},
    view::{HeldDevices, View},
};

/// The kubelet asks for all of a pod's containers in one go.
pub const ADMISSION_MAX: Duration = Duration::from_secs(10);
/// How long a served pod is remembered while the watch does not show it.
const WATCH_LAG_MAX: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct IdMap {
    entries: BTreeMap<KubeletId, Entry>,
    served: BTreeMap<PodUid, Instant>,
    admission: Option<Admission>,
}

struct Entry {
    real: String,
    /// The pod we took the Allocate to be for, until the kubelet has said.
    presumed: Option<PodName>,
}

/// A pod whose containers are being served.
pub struct Admission {
    pod: PodName,
    /// What each of the pod's containers mounts.
    pub mounts: Vec<Mount>,
    began: Instant,
    counts_to_come: VecDeque<usize>,
    unused: VecDeque<String>,
    given: BTreeMap<KubeletId, String>,
}

#[derive(Debug, PartialEq)]
pub struct Mismatch {
    pub real: String,
    pub assigned_to: PodName,
    pub given_to: PodName,
}

impl Admission {
    /// The next container's devices. An id that an init container had keeps its device.
    pub fn take(&mut self, ids: &[KubeletId]) -> Option<Vec<String>> {
        self.counts_to_come.pop_front();
        let mut real_of = |id: &KubeletId| {
            let real = self.given.get(id).cloned().or_else(|| self.unused.pop_front())?;
            self.given.insert(id.clone(), real.clone());
            Some(real)
        };
        ids.iter().map(&mut real_of).collect()
    }
}

impl IdMap {
    pub fn has_served(&self, pod: &Pod) -> bool {
        self.served.contains_key(&pod.uid)
    }

    pub fn mark_served(&mut self, pod: &Pod, now: Instant) {
        self.served.insert(pod.uid.clone(), now);
    }

    /// The pod counts as served even if this fails, so that it fails no other pod's Allocate.
    pub fn begin(&mut self, view: &View, pod: &Pod, now: Instant) -> Result<Admission, Refusal> {
        self.mark_served(pod, now);
        let resource = view.base_resource();
        let counts_to_come = pod.requests(&resource).map(|(_, count)| count).collect();
        let devices = assigned(view, pod).map_err(|problem| Refusal::Annotation {
            resource,
            pod: pod.full_name(),
            problem,
        })?;
        Ok(Admission {
            pod: pod.full_name(),
            mounts: Vec::new(),
            began: now,
            counts_to_come,
            unused: devices.into(),
            given: BTreeMap::new(),
        })
    }

    /// The admission under way, if a request for `count` devices is its next.
    pub fn resume(&mut self, count: usize, pods: &Pods, now: Instant) -> Option<Admission> {
        self.admission.take().filter(|it| {
            it.counts_to_come.front() == Some(&count)
                && now < it.began + ADMISSION_MAX
                && pods.get(&it.pod).is_none_or(Pod::is_live)
        })
    }

    pub fn record(&mut self, ids: &[KubeletId], real: Vec<String>, admission: Option<Admission>) {
        for (id, real) in ids.iter().zip(real) {
            let presumed = admission.as_ref().map(|it| it.pod.clone());
            self.entries.insert(id.clone(), Entry { real, presumed });
        }
        self.admission = admission;
    }

    pub fn real(&self, id: &KubeletId) -> Option<String> {
        self.entries.get(id).map(|entry| entry.real.clone())
    }

    /// Whether the pod's predicate time should say that it has been served, also by an earlier run.
    pub fn should_mark(&self, view: &View, held: &HeldDevices, pod: &Pod) -> bool {
        let resource = view.base_resource();
        let took_whole_node =
            || pod.requests(&resource).any(|(_, count)| count == view.devices_of(&resource).count());
        self.has_served(pod)
            || (annotation(view, pod).is_some()
                && held.iter().any(|(key, it)| key.resource == resource && it.is_of(pod))
                && (view.is_softly_shared(&resource) || !took_whole_node()))
    }

    /// Learns what an earlier run granted, and checks our own grants against the kubelet's list.
    pub fn reconcile(&mut self, view: &View, table: &Table, pods: &Pods, now: Instant) -> Vec<Mismatch> {
        self.served.retain(|uid, &mut at| now < at + WATCH_LAG_MAX || pods.iter().any(|pod| pod.uid == *uid));
        let (mut mismatches, mut unknown) = (Vec::new(), BTreeMap::<_, (&Pod, Vec<_>)>::new());
        for (key, holder) in table.holders.iter().filter(|(key, _)| view.is_mapped(&key.resource)) {
            let Holder::Pod(owner) = holder else { continue };
            if let Some(entry) = self.entries.get_mut(&key.id) {
                let wrong = entry.presumed.take().filter(|presumed| *presumed != owner.name);
                mismatches.extend(wrong.map(|assigned_to| Mismatch {
                    real: entry.real.clone(),
                    assigned_to,
                    given_to: owner.name.clone(),
                }));
            } else if let Some(pod) = pods.get(&owner.name).filter(|pod| owner.is(pod)) {
                unknown.entry(&pod.uid).or_insert((pod, Vec::new())).1.push(&key.id);
            }
        }
        for (pod, ids) in unknown.into_values() {
            let mut real = match view.recorded_devices(pod).map_or_else(|| assigned(view, pod), Ok) {
                Ok(real) => real,
                Err(AnnotationProblem::Missing) => ids.iter().map(ToString::to_string).collect(),
                Err(_) => continue,
            };
            // Which of a pod's ids stood for which of its devices makes no difference. Soft shares are all of one.
            real.sort();
            self.entries.extend(
                ids.into_iter()
                    .cloned()
                    .zip(real.into_iter().cycle().map(|real| Entry { real, presumed: None })),
            );
        }
        mismatches
    }
}
