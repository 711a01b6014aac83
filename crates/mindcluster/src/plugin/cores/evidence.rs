//! Whether a vNPU may be destroyed. Whatever a pod may have counts as in use.

use chipmedic_ascend::hardware::{PhysicalId, Vnpu};
use chipmedic_kubernetes::{Pod, PodUid, Pods, pod_resources::Listing, pods::Phase};

use super::{Claims, CoreRequest, claims::recorded_vnpu};
use crate::{
    names::{PublicDevice, Slice},
    plugin::view::{CORE_RESOURCE, PREDICATE_TIME, SERVED, View},
};

/// The kubelet's and the API server's answers, both given since the last Allocate.
pub struct UsageEvidence {
    pub listing: Listing,
    pub pods: Pods,
    /// The pod whose Allocate is waiting for room.
    pub admitting: Option<PodUid>,
}

impl UsageEvidence {
    pub fn shows_unused(&self, view: &View, claims: &Claims, chip: PhysicalId, vnpu: &Vnpu) -> bool {
        // The node may have served it as a static vNPU, under this name.
        let is_it = |it: &&PublicDevice| (it.chip, it.slice) == (chip, Slice::Vnpu(vnpu.id));
        let Some(device) = view.names.devices.iter().find(is_it) else { return false };
        let is_listed = self.listing.iter().any(|(name, held)| {
            // A pod that the API server does not know may still run, and nothing says on what.
            let is_unexplained = |id| self.pods.get(name).is_none() && !claims.covers_core(name, id);
            self.pods.get(name).is_none_or(Pod::is_live)
                && held.iter().any(|it| {
                    it.id.0 == device.name || (it.resource.0 == CORE_RESOURCE && is_unexplained(&it.id))
                })
        });
        let may_have_it = |pod: &Pod| {
            let asks_for = |resource: &str| pod.peak_request(&resource.into()) > 0;
            (asks_for(&device.resource) && !self.lists(pod, &device.resource))
                || (asks_for(CORE_RESOURCE) && self.may_have(view, claims, pod, chip, vnpu))
        };
        !claims.covers_vnpu(chip, vnpu.id)
            && !is_listed
            && !self.pods.iter().filter(|it| it.is_live()).any(may_have_it)
    }

    fn may_have(&self, view: &View, claims: &Claims, pod: &Pod, chip: PhysicalId, vnpu: &Vnpu) -> bool {
        match (recorded_vnpu(pod), CoreRequest::of(view, pod)) {
            (Some(recorded), _) => recorded == (chip, vnpu.id),
            _ if claims.covers_pod(pod) || self.awaits_admission(pod) => false,
            (None, Ok(request)) => request == CoreRequest::Vnpu { chip, template: vnpu.template.clone() },
            (None, Err(_)) => true,
        }
    }

    /// A kubelet that has just started lists no pod. One that admits a new pod has taken up the old ones, so
    /// only then does a pod's absence from its list show anything.
    fn awaits_admission(&self, pod: &Pod) -> bool {
        let Some(admitting) = &self.admitting else { return false };
        let is_unserved = pod.annotations.get(PREDICATE_TIME).is_none_or(|time| time != SERVED);
        pod.uid == *admitting
            || (pod.phase == Phase::Pending && is_unserved && !self.lists(pod, CORE_RESOURCE))
    }

    fn lists(&self, pod: &Pod, resource: &str) -> bool {
        self.listing.get(&pod.full_name()).is_some_and(|held| held.iter().any(|it| it.resource.0 == resource))
    }
}
