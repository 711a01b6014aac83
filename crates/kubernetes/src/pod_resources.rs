//! Asking the kubelet which pods it has, and what it has given them.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    time::Duration,
};

use crate::{
    Backoff, DeviceKey, Error, KubeletId, PodName, error::within, grpc::Connection,
    wire::pod_resources as wire,
};

const DEADLINE: Duration = Duration::from_secs(2);
/// All of the kubelet's clients share 100 calls a second, in bursts of 10.
const OVER_LIMIT: Backoff = Backoff::new(Duration::from_millis(20), Duration::from_millis(200));

/// The listing includes pods without devices, but leaves out what only an init container holds. Pods share a
/// DRA driver's devices, so those are one key for each pod: the driver as the resource, and the pod as the id.
pub type Listing = BTreeMap<PodName, BTreeSet<DeviceKey>>;

/// Opens a new connection each time, because the kubelet recreates its socket.
pub async fn list(socket: &Path) -> Result<Listing, Error> {
    let response = within(DEADLINE, ask(socket)).await?;
    let mut listing = Listing::new();
    for pod in response.pod_resources {
        let name = PodName { namespace: pod.namespace, name: pod.name };
        let claimed =
            pod.containers.iter().flat_map(|it| &it.dynamic_resources).flat_map(|it| &it.claim_resources);
        let held = listing.entry(name.clone()).or_default();
        held.extend(claimed.map(|it| DeviceKey {
            resource: it.driver_name.as_str().into(),
            id: KubeletId(name.to_string()),
        }));
        for devices in pod.containers.into_iter().flat_map(|container| container.devices) {
            let key = |id| DeviceKey { resource: devices.resource_name.as_str().into(), id: KubeletId(id) };
            held.extend(devices.device_ids.into_iter().map(key));
        }
    }
    Ok(listing)
}

async fn ask(socket: &Path) -> Result<wire::ListPodResourcesResponse, Error> {
    let (connection, mut backoff) = (Connection::open(socket).await?, OVER_LIMIT);
    loop {
        match connection.call(wire::LIST, ()).await {
            Err(Error::Call { code: tonic::Code::ResourceExhausted, .. }) => {
                tokio::time::sleep(backoff.pause()).await
            }
            outcome => return outcome,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{
        future::ready,
        sync::{
            Arc,
            atomic::{AtomicUsize, Ordering},
        },
    };

    use super::*;
    use crate::grpc::{self, Server};

    /// How many bytes of ids are listed by a kubelet that first refuses so many times.
    async fn listed(refusals: usize, bytes: usize) -> usize {
        let devices =
            vec![wire::ContainerDevices { device_ids: vec!["x".repeat(bytes)], ..Default::default() }];
        let pod = wire::PodResources {
            containers: vec![wire::ContainerResources { devices, ..Default::default() }],
            ..Default::default()
        };
        let (response, calls) =
            (wire::ListPodResourcesResponse { pod_resources: vec![pod] }, Arc::new(AtomicUsize::new(0)));
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("kubelet.sock");
        let route = move |request| {
            let is_refused = calls.fetch_add(1, Ordering::SeqCst) < refusals;
            let answer =
                if is_refused { Err(tonic::Status::resource_exhausted("")) } else { Ok(response.clone()) };
            grpc::answer(request, move |()| ready(answer.clone()))
        };
        let _server = Server::start(&socket, route).unwrap();
        let response = tokio::time::timeout(Duration::from_secs(60), ask(&socket)).await.unwrap().unwrap();
        response.pod_resources[0].containers[0].devices[0].device_ids[0].len()
    }

    #[tokio::test]
    async fn the_kubelets_rate_limit_is_waited_out() {
        assert_eq!(listed(3, 1).await, 1);
    }

    #[tokio::test]
    async fn a_listing_may_exceed_grpcs_default_of_4_mib() {
        assert_eq!(listed(0, 5 << 20).await, 5 << 20);
    }
}
