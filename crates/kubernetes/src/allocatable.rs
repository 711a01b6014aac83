//! Asking the kubelet which devices it could give to pods.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    time::Duration,
};

use crate::{Error, KubeletId, ResourceName, error::within, grpc::Connection, wire::pod_resources as wire};

const DEADLINE: Duration = Duration::from_secs(2);

/// The devices that their plugins call healthy, held or free. A plugin that is not connected has none.
pub type Allocatable = BTreeMap<ResourceName, BTreeSet<KubeletId>>;

pub async fn ask(socket: &Path) -> Result<Allocatable, Error> {
    let call = async { Connection::open(socket).await?.call(wire::GET_ALLOCATABLE, ()).await };
    let response: wire::AllocatableResourcesResponse = within(DEADLINE, call).await?;
    let mut all = Allocatable::new();
    for devices in response.devices {
        let ids = devices.device_ids.into_iter().map(KubeletId);
        all.entry(ResourceName(devices.resource_name)).or_default().extend(ids);
    }
    Ok(all)
}
