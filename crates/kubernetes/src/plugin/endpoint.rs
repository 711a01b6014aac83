//! Keeps each resource's socket bound and registered.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{
    net::UnixStream,
    sync::{Notify, watch},
    time::{Instant, sleep},
};

use super::{
    Allocator, Resource,
    folder::{Changes, FileId},
    service::Service,
};
use crate::{
    Backoff, Error, HANDOVER,
    error::within,
    grpc::{Connection, Server},
    retry::FailureLog,
    wire::plugin as wire,
};

/// The kubelet calls us back before it answers, and gives that 10 s.
const REGISTER_DEADLINE: Duration = Duration::from_secs(15);
const RETRY: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(5));
/// A registration that lasts this long counts as a success, and resets the backoff.
const STABLE: Duration = Duration::from_secs(10);

struct Triggers {
    /// The folder may have changed.
    recheck: watch::Receiver<()>,
    /// An operator wants a new registration.
    restart: watch::Receiver<()>,
}

/// Serves whatever `resources` holds, and never ends. Dropping it removes the sockets.
///
/// A resource is registered as soon as it is there, so it must not be there before its health is known.
pub async fn serve<A: Allocator>(
    folder: PathBuf,
    mut resources: watch::Receiver<Vec<Resource>>,
    allocator: Arc<A>,
    reregister: Arc<Notify>,
) {
    let mut changes = Changes::new(folder.clone());
    let (recheck, restart) = (watch::Sender::new(()), watch::Sender::new(()));
    // Keyed by the fields of a registration. An endpoint ends when its sender is dropped.
    let mut served = BTreeMap::<_, watch::Sender<Arc<Resource>>>::new();
    let mut endpoints = FuturesUnordered::new();
    let mut wanted = Some(resources.borrow_and_update().clone());
    loop {
        if let Some(wanted) = wanted.take() {
            let mut before = std::mem::take(&mut served);
            for resource in wanted.into_iter().map(Arc::new) {
                let key = (resource.name.clone(), resource.socket.clone(), resource.placement);
                let sender = before.remove(&key).unwrap_or_else(|| {
                    let (sender, resource) = watch::channel(resource.clone());
                    let triggers = Triggers { recheck: recheck.subscribe(), restart: restart.subscribe() };
                    endpoints.push(run(&folder, resource, allocator.clone(), triggers));
                    sender
                });
                crate::update(&sender, resource);
                served.insert(key, sender);
            }
        }
        tokio::select! {
            Ok(()) = resources.changed() => wanted = Some(resources.borrow_and_update().clone()),
            Some(()) = endpoints.next() => {}
            () = changes.next() => recheck.send_replace(()),
            () = reregister.notified() => restart.send_replace(()),
        }
    }
}

/// Ends when the resource's sender is dropped.
async fn run<A: Allocator>(
    folder: &Path,
    resource: watch::Receiver<Arc<Resource>>,
    allocator: Arc<A>,
    triggers: Triggers,
) {
    let mut offered = resource.clone();
    let socket = folder.join(&resource.borrow().socket);
    let kubelet_socket = folder.join(wire::KUBELET_SOCKET);
    let endpoint = Endpoint { socket, kubelet_socket, resource, allocator, binding: None, has_bound: false };
    tokio::select! {
        () = endpoint.keep_registered(triggers) => {}
        () = async { while offered.changed().await.is_ok() {} } => {}
    }
}

struct Endpoint<A> {
    socket: PathBuf,
    kubelet_socket: PathBuf,
    resource: watch::Receiver<Arc<Resource>>,
    allocator: Arc<A>,
    binding: Option<Binding<A>>,
    has_bound: bool,
}

impl<A: Allocator> Endpoint<A> {
    async fn keep_registered(mut self, mut triggers: Triggers) {
        let name = self.resource.borrow().name.clone();
        let (mut backoff, mut failures) = (RETRY, FailureLog::default());
        loop {
            let kubelet = FileId::of(&self.kubelet_socket);
            match self.register().await {
                Ok(service) => {
                    failures = FailureLog::default();
                    tracing::info!("registered {name} with the kubelet");
                    let since = Instant::now();
                    let why = self.registration_lost(&service, kubelet, &mut triggers).await;
                    tracing::info!("registering {name} again: {why}");
                    if since.elapsed() > STABLE {
                        backoff.reset();
                    }
                    sleep(HANDOVER).await;
                }
                Err(error) => failures.report(format!("cannot register {name} with the kubelet: {error}")),
            }
            tokio::select! {
                () = sleep(backoff.pause()) => {}
                () = self.kubelet_replaced(kubelet, &mut triggers.recheck) => backoff.reset(),
                Ok(()) = triggers.restart.changed() => {}
            }
        }
    }

    async fn register(&mut self) -> Result<Arc<Service<A>>, Error> {
        let service = self.bind().await?;
        let resource = self.resource.borrow().clone();
        let request = wire::RegisterRequest {
            version: wire::VERSION.to_owned(),
            endpoint: resource.socket.clone(),
            resource_name: resource.name.to_string(),
            options: Some(service.options()),
        };
        let call =
            async { Connection::open(&self.kubelet_socket).await?.call(wire::REGISTER, request).await };
        let () = within(REGISTER_DEADLINE, call).await?;
        Ok(service)
    }

    async fn bind(&mut self) -> Result<Arc<Service<A>>, Error> {
        self.binding.take_if(|binding| !binding.is_in_place());
        if let Some(binding) = &self.binding {
            return Ok(binding.service.clone());
        }
        // Of two plugins the later one wins, or they would take the socket from each other for ever.
        if self.has_bound && UnixStream::connect(&self.socket).await.is_ok() {
            return Err(Error::TakenOver { socket: self.socket.clone() });
        }
        let service = Arc::new(Service::new(self.resource.clone(), self.allocator.clone()));
        let routed = service.clone();
        let server = Server::start(&self.socket, move |request| routed.clone().route(request))?;
        let (socket, id) = (self.socket.clone(), FileId::of(&self.socket));
        self.binding = Some(Binding { socket, id, service: service.clone(), _server: server });
        self.has_bound = true;
        Ok(service)
    }

    async fn registration_lost(
        &mut self,
        service: &Service<A>,
        kubelet: Option<FileId>,
        triggers: &mut Triggers,
    ) -> &'static str {
        let why = loop {
            if FileId::of(&self.kubelet_socket) != kubelet {
                break "the kubelet has restarted";
            }
            if !self.binding.as_ref().is_some_and(Binding::is_in_place) {
                break "its socket was removed";
            }
            tokio::select! {
                () = service.abandoned() => return "the kubelet has stopped watching it",
                Ok(()) = triggers.restart.changed() => break "asked to",
                Ok(()) = triggers.recheck.changed() => {}
            }
        };
        self.binding = None;
        why
    }

    async fn kubelet_replaced(&self, kubelet: Option<FileId>, recheck: &mut watch::Receiver<()>) {
        while FileId::of(&self.kubelet_socket).is_none_or(|now| Some(now) == kubelet) {
            if recheck.changed().await.is_err() {
                std::future::pending::<()>().await;
            }
        }
    }
}

struct Binding<A> {
    socket: PathBuf,
    id: Option<FileId>,
    service: Arc<Service<A>>,
    _server: Server,
}

impl<A> Binding<A> {
    fn is_in_place(&self) -> bool {
        self.id.is_some() && FileId::of(&self.socket) == self.id
    }
}

impl<A> Drop for Binding<A> {
    fn drop(&mut self) {
        self.service.end_streams();
        if self.is_in_place()
            && let Err(error) = std::fs::remove_file(&self.socket)
        {
            tracing::warn!("cannot remove {}: {error}", self.socket.display());
        }
    }
}
