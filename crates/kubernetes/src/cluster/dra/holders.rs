//! Which devices pods and claims hold through DRA.

use chipmedic_core::{DeviceId, Devices, Holder, Slice};

use super::{Context, KnownVendor, Target};
use crate::{
    Pod, Pods,
    allocations::{Meaning, holder_name, of_pod, unevictable},
    dra::{Claim, Claims, Reading, Sight},
    holders::{self, Table},
};

impl Context {
    /// A monitor's claim gives its pod no device, since the pod loses no work to a fault.
    pub(in crate::cluster) fn claimed_by(&self, pod: &Pod) -> Vec<(DeviceId, Option<Slice>)> {
        let Some(claims) = self.dra.tracker.as_ref().map(|it| it.claims.borrow()) else { return Vec::new() };
        let found =
            claims.of(pod).flat_map(|claim| &claim.devices).filter_map(|name| match self.target(name) {
                Target::On(id, slice) => Some((id, slice)),
                Target::Elsewhere | Target::Unknown => None,
            });
        found.collect()
    }

    /// Whether the claims of every pod have been asked for, and can be matched with devices.
    pub(in crate::cluster) fn knows_claims(&self) -> bool {
        let Some(claims) = self.dra.tracker.as_ref().map(|it| it.claims.borrow()) else { return true };
        let is_awaited = |pod: &Pod| pod.is_live() && claims.reading(pod) == Some(Reading::Awaited);
        !self.node.pods.borrow().iter().any(is_awaited)
            && (claims.allocated.is_empty() || self.dra.slices.borrow().sight != Sight::Awaited)
    }

    /// The holders of the vendor's devices, which are `all`.
    pub(in crate::cluster) fn claimants(
        &self,
        vendor: &KnownVendor,
        all: &Devices,
        table: &Table,
        pods: &Pods,
    ) -> Vec<(Holder, Meaning)> {
        let Some(names) = &vendor.names.dra else { return Vec::new() };
        let claims = self.dra.tracker.as_ref().map(|it| it.claims.borrow().clone()).unwrap_or_default();
        let meanings = |claim: &Claim| {
            let its = claim.devices.iter().filter(|it| it.driver == names.driver);
            let meanings = its.map(|name| match self.target(name) {
                Target::On(id, _) => Meaning::Surely([id].into()),
                Target::Elsewhere => Meaning::Surely(Devices::new()),
                Target::Unknown => Meaning::Perhaps(all.clone()),
            });
            meanings.collect::<Vec<_>>()
        };
        let mut found = Vec::new();
        for pod in pods.iter().filter(|pod| pod.is_live()) {
            let doubt = match claims.reading(pod) {
                Some(Reading::Awaited) => Some(Meaning::Pending),
                Some(Reading::Failed) => Some(Meaning::Perhaps(all.clone())),
                _ => None,
            };
            found.extend(claims.of(pod).flat_map(meanings).chain(doubt).map(|it| (of_pod(pod), it)));
        }
        for (name, claim) in claims.without_pods(pods) {
            let holder = unevictable(&format!("claim/{name}"), format!("ResourceClaim {name}"));
            found.extend(meanings(claim).into_iter().map(|it| (holder.clone(), it)));
        }
        let listed = table.holders.iter().filter(|(key, _)| key.resource.0 == names.driver);
        found.extend(listed.filter_map(|(_, holder)| unexplained(holder, &claims, pods, all)));
        found
    }
}

/// The kubelet also lists what the API server does not show. It cannot tell a monitor from a job.
fn unexplained(
    holder: &holders::Holder,
    claims: &Claims,
    pods: &Pods,
    all: &Devices,
) -> Option<(Holder, Meaning)> {
    let holders::Holder::Pod(owner) = holder else { return None };
    let meaning = match pods.get(&owner.name) {
        Some(pod) if claims.of(pod).next().is_some() || claims.reading(pod) >= Some(Reading::Awaited) => {
            return None;
        }
        // It was deleted by force, and the kubelet is about to end it.
        None if pods.is_listed() => Meaning::Pending,
        _ => Meaning::Perhaps(all.clone()),
    };
    Some((unevictable(&owner.name.to_string(), holder_name(&owner.name)), meaning))
}
