//! The kubelet's side of a device plugin's socket.

use std::path::Path;

use crate::{Error, grpc::Connection, wire::plugin as wire};

#[derive(Clone)]
pub struct PluginClient(Connection);

/// A ListAndWatch stream.
pub struct DeviceLists(tonic::Streaming<wire::ListAndWatchResponse>);

impl PluginClient {
    pub async fn connect(socket: &Path) -> Result<Self, Error> {
        Connection::open(socket).await.map(Self)
    }

    pub async fn options(&self) -> Result<wire::DevicePluginOptions, Error> {
        self.0.call(wire::GET_OPTIONS, ()).await
    }

    pub async fn list_and_watch(&self) -> Result<DeviceLists, Error> {
        self.0.follow(wire::LIST_AND_WATCH).await.map(DeviceLists)
    }

    /// For one container, as the kubelet asks.
    pub async fn allocate(&self, ids: &[&str]) -> Result<wire::ContainerAllocateResponse, Error> {
        let request = wire::AllocateRequest { container_requests: vec![wire::DeviceIds { ids: owned(ids) }] };
        let response: wire::AllocateResponse = self.0.call(wire::ALLOCATE, request).await?;
        only(response.container_responses)
    }

    pub async fn preferred(
        &self,
        available: &[&str],
        must_include: &[&str],
        size: u16,
    ) -> Result<Vec<String>, Error> {
        let container_requests = vec![wire::ContainerPreferredAllocationRequest {
            available_device_ids: owned(available),
            must_include_device_ids: owned(must_include),
            allocation_size: size.into(),
        }];
        let request = wire::PreferredAllocationRequest { container_requests };
        let response: wire::PreferredAllocationResponse =
            self.0.call(wire::GET_PREFERRED_ALLOCATION, request).await?;
        Ok(only(response.container_responses)?.ids)
    }
}

impl DeviceLists {
    /// None once the plugin has ended the stream.
    pub async fn next(&mut self) -> Result<Option<Vec<wire::Device>>, Error> {
        Ok(self.0.message().await?.map(|list| list.devices))
    }
}

fn owned(ids: &[&str]) -> Vec<String> {
    ids.iter().map(|&id| id.to_owned()).collect()
}

fn only<T>(answers: Vec<T>) -> Result<T, Error> {
    let [answer] =
        answers.try_into().map_err(|_| tonic::Status::internal("expected one container's answer"))?;
    Ok(answer)
}
