//! Answering the kubelet's calls on one socket.

use std::{
    collections::BTreeSet,
    future::ready,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use chipmedic_core::printable;
use futures_util::{Stream, future::join_all, stream};
use tokio::sync::{Notify, watch};
use tonic::Status;

use super::{Allocator, Device, Health, Placement, Resource};
use crate::{KubeletId, grpc, wire::plugin as wire};

pub struct Service<A> {
    resource: watch::Receiver<Arc<Resource>>,
    allocator: Arc<A>,
    ended: watch::Sender<bool>,
    streams: AtomicUsize,
    last_stream_closed: Notify,
}

impl<A> Service<A> {
    pub fn new(resource: watch::Receiver<Arc<Resource>>, allocator: Arc<A>) -> Self {
        Self {
            resource,
            allocator,
            ended: watch::Sender::new(false),
            streams: AtomicUsize::new(0),
            last_stream_closed: Notify::new(),
        }
    }

    pub fn end_streams(&self) {
        self.ended.send_replace(true);
    }

    /// Returns when the last ListAndWatch stream has closed. A second client's short look does not count.
    pub async fn abandoned(&self) {
        loop {
            self.last_stream_closed.notified().await;
            if self.streams.load(Ordering::SeqCst) == 0 {
                return;
            }
        }
    }

    pub fn options(&self) -> wire::DevicePluginOptions {
        wire::DevicePluginOptions {
            pre_start_required: false,
            get_preferred_allocation_available: self.resource.borrow().placement == Placement::Grouped,
        }
    }
}

impl<A: Allocator> Service<A> {
    pub async fn route(self: Arc<Self>, request: grpc::Request) -> grpc::Response {
        match request.uri().path() {
            wire::GET_OPTIONS => grpc::answer(request, |()| ready(Ok(self.options()))).await,
            wire::LIST_AND_WATCH => grpc::answer_with_stream(request, || self.clone().lists()).await,
            wire::GET_PREFERRED_ALLOCATION => grpc::answer(request, |it| self.prefer(it)).await,
            wire::ALLOCATE => grpc::answer(request, |it| self.allocate(it)).await,
            wire::PRE_START_CONTAINER => grpc::answer(request, |()| ready(Ok(()))).await,
            _ => grpc::no_such_method(),
        }
    }

    fn lists(self: Arc<Self>) -> impl Stream<Item = Result<wire::ListAndWatchResponse, Status>> {
        self.streams.fetch_add(1, Ordering::SeqCst);
        let mut resource = self.resource.clone();
        resource.mark_changed();
        let relists = self.allocator.relists();
        stream::unfold((resource, relists, OpenStream(self)), |(mut resource, mut relists, open)| async {
            let mut ended = open.0.ended.subscribe();
            tokio::select! {
                biased;
                _ = ended.wait_for(|&ended| ended) => return None,
                changed = resource.changed() => changed.ok()?,
                Ok(()) = relists.changed() => {}
            }
            let latest = resource.borrow_and_update().clone();
            open.0.allocator.listed(&latest.name, Some(&latest));
            let devices = latest.devices.iter().map(to_wire).collect();
            Some((Ok(wire::ListAndWatchResponse { devices }), (resource, relists, open)))
        })
    }

    async fn prefer(
        &self,
        request: wire::PreferredAllocationRequest,
    ) -> Result<wire::PreferredAllocationResponse, Status> {
        let resource = self.resource.borrow().clone();
        let answers = request.container_requests.into_iter().map(|it| self.allocator.prefer(&resource, it));
        Ok(wire::PreferredAllocationResponse { container_responses: join_all(answers).await })
    }

    async fn allocate(&self, request: wire::AllocateRequest) -> Result<wire::AllocateResponse, Status> {
        let resource = self.resource.borrow().clone();
        let containers: Vec<_> = request.container_requests.into_iter().map(|it| typed(it.ids)).collect();
        let refuse = |code, why: String| {
            let why = printable(&why);
            tracing::warn!("refused to allocate {}: {why}", resource.name);
            Status::new(code, why)
        };
        for ids in &containers {
            check(&resource, ids).map_err(|why| refuse(tonic::Code::InvalidArgument, why))?;
        }
        let mut container_responses = Vec::new();
        for ids in &containers {
            let answer = self.allocator.allocate(&resource.name, ids).await;
            container_responses
                .push(answer.map_err(|why| refuse(tonic::Code::FailedPrecondition, why.to_string()))?);
        }
        Ok(wire::AllocateResponse { container_responses })
    }
}

struct OpenStream<A: Allocator>(Arc<Service<A>>);

impl<A: Allocator> Drop for OpenStream<A> {
    fn drop(&mut self) {
        if self.0.streams.fetch_sub(1, Ordering::SeqCst) == 1 {
            let name = self.0.resource.borrow().name.clone();
            self.0.allocator.listed(&name, None);
            self.0.last_stream_closed.notify_one();
        }
    }
}

fn check(resource: &Resource, ids: &[KubeletId]) -> Result<(), String> {
    let mut seen = BTreeSet::new();
    for id in ids {
        if !resource.devices.iter().any(|device| device.id == *id) {
            return Err(format!("{} has no device {:?}", resource.name, id.0));
        }
        if !seen.insert(id) {
            return Err(format!("{id} was asked for twice"));
        }
    }
    if ids.is_empty() { Err("no device was asked for".to_owned()) } else { Ok(()) }
}

fn typed(ids: Vec<String>) -> Vec<KubeletId> {
    ids.into_iter().map(KubeletId).collect()
}

fn to_wire(device: &Device) -> wire::Device {
    let health = match device.health {
        Health::Healthy => wire::HEALTHY,
        Health::Unhealthy => wire::UNHEALTHY,
    };
    let topology =
        device.numa_node.map(|node| wire::TopologyInfo { nodes: vec![wire::NumaNode { id: node.0.into() }] });
    wire::Device { id: device.id.to_string(), health: health.to_owned(), topology }
}
