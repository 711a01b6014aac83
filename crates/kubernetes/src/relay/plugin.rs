//! One resource of the vendor's plugin, and our calls to it.

use std::{path::Path, time::Duration};

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};

use crate::{Error, KubeletId, error::within, grpc::Connection, wire::plugin as wire};

/// The kubelet admits no other pod while it waits for one of our answers.
const DEADLINE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Plugin {
    connection: Connection,
    /// Its latest list.
    pub devices: Vec<wire::Device>,
}

/// The plugin after each further list, and at last None, when it has gone.
pub(super) type Updates = BoxStream<'static, Option<Plugin>>;

impl Plugin {
    /// Succeeds only if the plugin sends a first list.
    pub(super) async fn open(socket: &Path) -> Result<(Self, Updates), Error> {
        within(DEADLINE, async {
            let connection = Connection::open(socket).await?;
            let mut lists = connection.follow::<wire::ListAndWatchResponse>(wire::LIST_AND_WATCH).await?;
            let first = lists.message().await?.ok_or_else(|| tonic::Status::aborted("it sends no list"))?;
            let plugin = Self { connection: connection.clone(), devices: first.devices };
            let updates = lists
                .map(move |list| Some(Self { connection: connection.clone(), devices: list.ok()?.devices }));
            Ok::<_, Error>((plugin, updates.chain(stream::iter([None])).boxed()))
        })
        .await
    }

    pub async fn allocate(&self, ids: &[KubeletId]) -> Result<wire::ContainerAllocateResponse, Error> {
        let ids = wire::DeviceIds { ids: ids.iter().map(KubeletId::to_string).collect() };
        let request = wire::AllocateRequest { container_requests: vec![ids] };
        let mut response: wire::AllocateResponse =
            within(DEADLINE, self.connection.call(wire::ALLOCATE, request)).await?;
        Ok(response.container_responses.pop().ok_or_else(|| tonic::Status::internal("an empty answer"))?)
    }

    pub async fn prefer(
        &self,
        request: wire::ContainerPreferredAllocationRequest,
    ) -> Result<wire::DeviceIds, Error> {
        let request = wire::PreferredAllocationRequest { container_requests: vec![request] };
        let mut response: wire::PreferredAllocationResponse =
            within(DEADLINE, self.connection.call(wire::GET_PREFERRED_ALLOCATION, request)).await?;
        Ok(response.container_responses.pop().unwrap_or_default())
    }
}
