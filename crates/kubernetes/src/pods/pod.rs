//! A pod as far as we need it, and the set of this node's pods.

use std::{collections::BTreeMap, sync::Arc};

use chipmedic_core::PodOwner;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Toleration;

use crate::{PodName, PodUid, ResourceName};

/// This node's pods. The default is "not listed yet". During an outage the last list stays.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pods(pub(super) Option<BTreeMap<PodName, Arc<Pod>>>);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: PodUid,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub phase: Phase,
    pub terminating: bool,
    pub origin: Origin,
    /// When the kubelet admitted the pod, to the second. It has been given its devices by then.
    pub admitted: Option<Timestamp>,
    /// In the order in which the kubelet gives them devices.
    pub containers: Vec<Container>,
    /// The restarts of all its containers.
    pub restarts: u32,
    /// Kept only for the pod of a DaemonSet.
    pub tolerations: Vec<Toleration>,
    /// The names of its ResourceClaims, which are in its namespace.
    pub claims: Vec<String>,
    pub owner: Option<PodOwner>,
    /// It has our condition that says so.
    pub has_failed_device: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Pending,
    Running,
    /// Succeeded, failed, or refused by the kubelet.
    Ended,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    #[default]
    Ordinary,
    DaemonSet,
    /// The kubelet runs it from a file. The API server has only a mirror, whose eviction ends nothing.
    Static,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Container {
    pub name: String,
    pub kind: ContainerKind,
    /// Extended resources only.
    pub limits: BTreeMap<ResourceName, usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ContainerKind {
    /// It ends before the next starts, which may be given the same devices.
    Init,
    Sidecar,
    Main,
}

impl Pods {
    pub fn listed(pods: impl IntoIterator<Item = Pod>) -> Self {
        Self(Some(pods.into_iter().map(|pod| (pod.full_name(), pod.into())).collect()))
    }

    pub fn is_listed(&self) -> bool {
        self.0.is_some()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Pod> {
        self.0.iter().flat_map(BTreeMap::values).map(AsRef::as_ref)
    }

    pub fn get(&self, name: &PodName) -> Option<&Pod> {
        self.0.as_ref()?.get(name).map(AsRef::as_ref)
    }

    pub fn with_uid(&self, uid: &PodUid) -> Option<&Pod> {
        self.iter().find(|pod| pod.uid == *uid)
    }
}

impl Pod {
    /// A terminating pod is live: its processes may still run.
    pub fn is_live(&self) -> bool {
        self.phase != Phase::Ended
    }

    pub fn full_name(&self) -> PodName {
        PodName { namespace: self.namespace.clone(), name: self.name.clone() }
    }

    /// One for each Allocate call that the kubelet makes for this pod, in its order.
    pub fn requests(&self, resource: &ResourceName) -> impl Iterator<Item = (ContainerKind, usize)> {
        let requests = self.containers.iter().filter_map(|it| Some((it.kind, *it.limits.get(resource)?)));
        requests.filter(|&(_, count)| count > 0)
    }

    /// How many devices it holds once its init containers have ended.
    pub fn lasting_request(&self, resource: &ResourceName) -> usize {
        let lasting = self.requests(resource).filter(|&(kind, _)| kind != ContainerKind::Init);
        lasting.fold(0, |sum, (_, count)| sum.saturating_add(count))
    }

    /// The most that it holds at once, which is what a scheduler sets aside.
    pub fn peak_request(&self, resource: &ResourceName) -> usize {
        let (mut lasting, mut peak) = (0_usize, 0);
        for (kind, count) in self.requests(resource) {
            let held = lasting.saturating_add(count);
            peak = peak.max(held);
            if kind != ContainerKind::Init {
                lasting = held;
            }
        }
        peak
    }
}
