//! Allocate under Volcano: finds the pod that it is for, and grants that pod's devices.

use std::time::Duration;

use chipmedic_kubernetes::{
    KubeletId, Pod, ResourceName, pod_resources, pods, wire::plugin::ContainerAllocateResponse,
};
use tokio::time::{Instant, timeout_at};

use super::{NpuAllocator, as_named};
use crate::plugin::{
    refusal::Refusal,
    soft_shares,
    volcano::{self, Choice},
};

/// How long an Allocate waits for the watch to show its pod, before it asks the API server.
const WATCH_WAIT: Duration = Duration::from_secs(1);

impl NpuAllocator {
    pub(super) async fn find_pod(&self, count: usize) -> Result<Pod, Refusal> {
        let listing = pod_resources::list(&self.options.pod_resources_socket).await.ok();
        let view = self.view().ok_or(Refusal::NoInventory)?;
        let (mut watched, deadline) = (self.pods.clone(), Instant::now() + WATCH_WAIT);
        let guess = loop {
            let pods = watched.borrow_and_update().clone();
            let guess = match volcano::choose(&view, &self.id_map(), &pods, listing.as_ref(), count) {
                Choice::Clear(pod) => return Ok(pod.clone()),
                Choice::Doubtful(pod) => Some(pod.clone()),
                Choice::None => None,
            };
            if !matches!(timeout_at(deadline, watched.changed()).await, Ok(Ok(()))) {
                break guess;
            }
        };
        let no_pod = || Refusal::NoPod { resource: view.base_resource(), count };
        let Some(client) = &self.client else { return guess.ok_or_else(no_pod) };
        match pods::list(client, &self.options.node_name).await {
            Ok(pods) => match volcano::choose(&view, &self.id_map(), &pods, listing.as_ref(), count) {
                Choice::Clear(pod) | Choice::Doubtful(pod) => Ok(pod.clone()),
                Choice::None => Err(no_pod()),
            },
            Err(error) => guess.ok_or_else(|| Refusal::NoPodList(error.to_string())),
        }
    }

    pub(super) async fn allocate_mapped(
        &self,
        resource: &ResourceName,
        ids: &[KubeletId],
    ) -> Result<ContainerAllocateResponse, Refusal> {
        let _guard = self.allocate_lock.lock().await;
        let view = self.view().ok_or(Refusal::NoInventory)?;
        let mut admission = self.id_map().resume(ids.len(), &self.pods.borrow(), Instant::now());
        if admission.is_none() && view.is_softly_shared(resource) {
            let pod = self.find_pod(ids.len()).await?;
            let mut begun = self.id_map().begin(&view, &pod, Instant::now())?;
            begun.mounts = soft_shares::prepare(&view, &pod).await?;
            admission = Some(begun);
        }
        // Whoever asks for the whole node leaves Volcano nothing to choose.
        if admission.is_none() && ids.len() < view.devices_of(resource).count() {
            match self.find_pod(ids.len()).await {
                Ok(pod) => admission = Some(self.id_map().begin(&view, &pod, Instant::now())?),
                Err(_) if volcano::follows_whole_node(&view, &self.pods.borrow(), ids.len()) => {}
                Err(refusal) => return Err(refusal),
            }
        }
        let no_pod = || Refusal::NoPod { resource: resource.clone(), count: ids.len() };
        let real = match &mut admission {
            Some(admission) => admission.take(ids).ok_or_else(no_pod)?,
            None => as_named(ids),
        };
        let mounts = admission.as_ref().map(|it| it.mounts.clone()).unwrap_or_default();
        let response =
            self.grant(resource, ids, &real, |id_map| id_map.record(ids, real.clone(), admission))?;
        Ok(ContainerAllocateResponse { mounts, ..response })
    }
}
