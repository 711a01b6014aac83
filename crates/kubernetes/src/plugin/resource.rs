//! What a device plugin offers, and the trait that decides its allocations.

use tokio::sync::watch;

use crate::{
    GroupId, KubeletId, NumaNode, ResourceName,
    wire::plugin::{ContainerAllocateResponse, ContainerPreferredAllocationRequest, DeviceIds},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Resource {
    pub name: ResourceName,
    /// A file name in the kubelet's device plugin folder.
    pub socket: String,
    pub placement: Placement,
    pub devices: Vec<Device>,
}

/// Who says which of the free devices a container should get.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Placement {
    Kubelet,
    /// See [`Allocator::prefer`].
    Grouped,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Device {
    pub id: KubeletId,
    pub health: Health,
    pub group: GroupId,
    /// The kubelet is told of it if it is there.
    pub numa_node: Option<NumaNode>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Healthy,
    Unhealthy,
}

pub trait Allocator: Send + Sync + 'static {
    /// The kubelet fails the pod for good, with this text as the reason.
    type Refusal: std::fmt::Display;

    /// For one container. There is at least one id, and each is a different one of this resource's.
    fn allocate(
        &self,
        resource: &ResourceName,
        ids: &[KubeletId],
    ) -> impl Future<Output = Result<ContainerAllocateResponse, Self::Refusal>> + Send;

    /// For one container. By default it keeps to as few groups as it can.
    fn prefer(
        &self,
        resource: &Resource,
        request: ContainerPreferredAllocationRequest,
    ) -> impl Future<Output = DeviceIds> + Send {
        let size = usize::try_from(request.allocation_size).unwrap_or(0);
        let [available, required] = [request.available_device_ids, request.must_include_device_ids]
            .map(|ids| ids.into_iter().map(KubeletId).collect::<Vec<_>>());
        let chosen = super::prefer(&resource.devices, &available, &required, size);
        std::future::ready(DeviceIds { ids: chosen.into_iter().map(|id| id.0).collect() })
    }

    /// Is called with each list that goes out, and with None once nobody listens any more.
    fn listed(&self, _: &ResourceName, _: Option<&Resource>) {}

    /// Each change has the list sent again, although it is the same.
    fn relists(&self) -> watch::Receiver<()> {
        watch::channel(()).1
    }
}
