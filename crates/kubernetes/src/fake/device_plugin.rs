//! A vendor's device plugin that behaves as NVIDIA's 0.20 was seen to, with its health checks off.

use std::{
    fs,
    future::ready,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use futures_util::{StreamExt, stream};
use tokio::{
    sync::{oneshot, watch},
    time::sleep,
};
use tonic::{Status, codegen::http::uri::PathAndQuery, transport::Endpoint};
use tonic_prost::ProstCodec;

use crate::{
    grpc::{self, Server},
    wire::plugin as wire,
};

/// Each resource with its ids.
pub type Offered = Vec<(String, Vec<String>)>;
/// None while a device is lost.
type Enumerate = Arc<dyn Fn() -> Option<Offered> + Send + Sync>;

/// It starts afresh whenever the name at which it registers is created, and exits if a device is lost then.
/// It notices nothing else: neither a kubelet's restart, nor the loss of its own sockets. Dropping it kills it.
pub struct FakeDevicePlugin {
    starts: Arc<AtomicUsize>,
    thread: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl FakeDevicePlugin {
    /// It listens in the folder of `kubelet_socket`.
    pub fn start(
        kubelet_socket: PathBuf,
        enumerate: impl Fn() -> Option<Offered> + Send + Sync + 'static,
    ) -> std::io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (starts, (kill, killed)) = (Arc::<AtomicUsize>::default(), oneshot::channel());
        runtime.spawn(run(kubelet_socket, Arc::new(enumerate), starts.clone()));
        Ok(Self { starts, thread: Some((kill, thread::spawn(move || _ = runtime.block_on(killed)))) })
    }

    pub fn starts(&self) -> usize {
        self.starts.load(Ordering::SeqCst)
    }
}

impl Drop for FakeDevicePlugin {
    fn drop(&mut self) {
        if let Some((kill, thread)) = self.thread.take() {
            drop(kill);
            let _ = thread.join();
        }
    }
}

async fn run(kubelet_socket: PathBuf, enumerate: Enumerate, starts: Arc<AtomicUsize>) {
    let made =
        || fs::symlink_metadata(&kubelet_socket).ok().map(|it| (it.ino(), it.ctime(), it.ctime_nsec()));
    loop {
        let seen = made();
        starts.fetch_add(1, Ordering::SeqCst);
        let Some(offered) = enumerate() else { return };
        let (alive, mut servers) = (watch::Sender::new(()), Vec::new());
        for (resource, ids) in offered {
            let endpoint = format!("nvidia-{}.sock", resource.rsplit('/').next().unwrap_or_default());
            let (alive, enumerate) = (alive.subscribe(), enumerate.clone());
            let route = move |request| answer(request, ids.clone(), alive.clone(), enumerate.clone());
            servers.push(Server::start(&kubelet_socket.with_file_name(&endpoint), route));
            if let Err(cause) = register(&kubelet_socket, resource, endpoint).await {
                tracing::warn!("the stand-in cannot register: {cause}");
            }
        }
        while made().is_none_or(|now| Some(now) == seen) {
            sleep(Duration::from_millis(10)).await;
        }
    }
}

/// Go's gRPC sends the socket's path as the authority, with each slash escaped.
async fn register(socket: &Path, resource_name: String, endpoint: String) -> anyhow::Result<()> {
    let path = socket.display().to_string();
    let origin = format!("http://{}", path.replace('/', "%2F")).parse()?;
    let mut grpc =
        tonic::client::Grpc::new(Endpoint::try_from(format!("unix:{path}"))?.origin(origin).connect().await?);
    let version = wire::VERSION.to_owned();
    let request =
        tonic::Request::new(wire::RegisterRequest { version, endpoint, resource_name, options: None });
    grpc.ready().await?;
    let method = PathAndQuery::from_static(wire::REGISTER);
    grpc.unary(request, method, ProstCodec::<_, ()>::default()).await?;
    Ok(())
}

async fn answer(
    request: grpc::Request,
    ids: Vec<String>,
    alive: watch::Receiver<()>,
    enumerate: Enumerate,
) -> grpc::Response {
    match request.uri().path() {
        wire::GET_OPTIONS => {
            let options = wire::DevicePluginOptions {
                get_preferred_allocation_available: true,
                pre_start_required: false,
            };
            grpc::answer(request, |()| ready(Ok(options))).await
        }
        wire::LIST_AND_WATCH => {
            let device = |id| wire::Device { id, health: wire::HEALTHY.to_owned(), topology: None };
            let list = wire::ListAndWatchResponse { devices: ids.into_iter().map(device).collect() };
            let lists = || {
                let mut alive = alive.clone();
                let end = async move { alive.changed().await };
                stream::iter([Ok(list.clone())]).chain(stream::pending()).take_until(end)
            };
            grpc::answer_with_stream(request, lists).await
        }
        wire::GET_PREFERRED_ALLOCATION => {
            let lost = || Status::unknown("GPU is lost");
            grpc::answer(request, |it| ready(enumerate().map(|_| prefer(it)).ok_or_else(lost))).await
        }
        wire::ALLOCATE => grpc::answer(request, |it| ready(Ok(allocate(it)))).await,
        _ => grpc::no_such_method(),
    }
}

/// It prefers the highest ids.
fn prefer(request: wire::PreferredAllocationRequest) -> wire::PreferredAllocationResponse {
    let choices = request.container_requests.into_iter().map(|mut it| {
        it.available_device_ids.sort_by(|a, b| b.cmp(a));
        it.available_device_ids.truncate(it.allocation_size.try_into().unwrap_or(0));
        wire::DeviceIds { ids: it.available_device_ids }
    });
    wire::PreferredAllocationResponse { container_responses: choices.collect() }
}

fn allocate(request: wire::AllocateRequest) -> wire::AllocateResponse {
    let answers = request.container_requests.into_iter().map(|it| {
        let devices = it.ids.iter().filter_map(|id| id.split("::").next()).collect::<Vec<_>>().join(",");
        wire::ContainerAllocateResponse {
            envs: [("NVIDIA_VISIBLE_DEVICES".to_owned(), devices.clone())].into(),
            annotations: [("example.com/devices".to_owned(), devices)].into(),
            ..Default::default()
        }
    });
    wire::AllocateResponse { container_responses: answers.collect() }
}
