//! The kubelet's two sockets.

use std::{
    fs,
    future::ready,
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
};

use tokio::sync::watch;
use tonic::Status;

use crate::{
    Error,
    fake::PluginClient,
    grpc::{self, Server},
    pod_resources::Listing,
    wire::{plugin, pod_resources},
};

/// Serves Registration. Like the real one it calls the plugin back before it answers; watching is the test's.
pub struct FakeKubelet {
    folder: PathBuf,
    registrations: watch::Sender<Vec<plugin::RegisterRequest>>,
    server: Option<Server>,
}

impl FakeKubelet {
    pub fn start(folder: &Path) -> Result<Self, Error> {
        let mut kubelet =
            Self { folder: folder.to_owned(), registrations: watch::Sender::default(), server: None };
        kubelet.restart()?;
        Ok(kubelet)
    }

    /// It leaves its socket behind.
    pub fn stop(&mut self) {
        self.server = None;
    }

    /// It deletes every socket in the folder, the plugins' too.
    pub fn restart(&mut self) -> Result<(), Error> {
        self.stop();
        let socket = self.folder.join(plugin::KUBELET_SOCKET);
        remove_sockets(&self.folder).map_err(|cause| Error::Listen { socket: socket.clone(), cause })?;
        let (folder, registrations) = (self.folder.clone(), self.registrations.clone());
        self.server = Some(Server::start(&socket, move |request| {
            let (folder, registrations) = (folder.clone(), registrations.clone());
            async move {
                match request.uri().path() {
                    plugin::REGISTER => {
                        grpc::answer(request, |it| register(&folder, &registrations, it)).await
                    }
                    _ => grpc::no_such_method(),
                }
            }
        })?);
        Ok(())
    }

    /// All since it was first started.
    pub fn registrations(&self) -> Vec<plugin::RegisterRequest> {
        self.registrations.borrow().clone()
    }

    /// Waits for the `nth` registration of this resource, counting from 1, and connects to its socket.
    pub async fn plugin(&self, resource: &str, nth: usize) -> Result<PluginClient, Error> {
        let mut registrations = self.registrations.subscribe();
        loop {
            let all = registrations.borrow_and_update().clone();
            if let Some(it) = all.iter().filter(|it| it.resource_name == resource).nth(nth.saturating_sub(1))
            {
                return PluginClient::connect(&self.folder.join(&it.endpoint)).await;
            }
            // It cannot fail: the sender is ours.
            let _ = registrations.changed().await;
        }
    }
}

fn remove_sockets(folder: &Path) -> std::io::Result<()> {
    for entry in fs::read_dir(folder)?.flatten() {
        if entry.file_type().is_ok_and(|it| it.is_socket()) {
            // A plugin may have been quicker.
            let _ = fs::remove_file(entry.path());
        }
    }
    Ok(())
}

async fn register(
    folder: &Path,
    registrations: &watch::Sender<Vec<plugin::RegisterRequest>>,
    request: plugin::RegisterRequest,
) -> Result<(), Status> {
    if request.version != plugin::VERSION {
        return Err(Status::unknown("unsupported API version"));
    }
    let call_back = async { PluginClient::connect(&folder.join(&request.endpoint)).await?.options().await };
    call_back.await.map_err(|error| Status::unknown(error.to_string()))?;
    registrations.send_modify(|all| all.push(request));
    Ok(())
}

/// Serves the pod-resources API until it is dropped.
pub struct FakePodResources {
    listing: watch::Sender<Listing>,
    _server: Server,
}

impl FakePodResources {
    pub fn start(socket: &Path) -> Result<Self, Error> {
        let (listing, current) = watch::channel(Listing::new());
        let server = Server::start(socket, move |request| {
            let response = to_wire(&current.borrow());
            async move {
                match request.uri().path() {
                    pod_resources::LIST => grpc::answer(request, |()| ready(Ok(response.clone()))).await,
                    _ => grpc::no_such_method(),
                }
            }
        })?;
        Ok(Self { listing, _server: server })
    }

    pub fn change(&self, change: impl FnOnce(&mut Listing)) {
        self.listing.send_modify(change);
    }
}

fn to_wire(listing: &Listing) -> pod_resources::ListPodResourcesResponse {
    let pods = listing.iter().map(|(pod, devices)| {
        let devices = devices.iter().map(|it| pod_resources::ContainerDevices {
            resource_name: it.resource.to_string(),
            device_ids: vec![it.id.to_string()],
        });
        pod_resources::PodResources {
            name: pod.name.clone(),
            namespace: pod.namespace.clone(),
            containers: vec![pod_resources::ContainerResources {
                devices: devices.collect(),
                ..Default::default()
            }],
        }
    });
    pod_resources::ListPodResourcesResponse { pod_resources: pods.collect() }
}
