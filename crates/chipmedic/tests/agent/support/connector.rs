use std::{
    collections::BTreeSet,
    convert::Infallible,
    fs,
    os::unix::net::UnixListener,
    path::PathBuf,
    sync::{Arc, Mutex},
    thread::{self, JoinHandle},
    time::Instant,
};

use chipmedic_nvsentinel::wire::{HealthEvent, HealthEvents, Strategy};
use tokio::sync::oneshot;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::{Code, Request, Response, Status, body::Body, codegen::http, server::Grpc, transport::Server};
use tower::service_fn;

use super::{Node, becomes, eventually};

#[derive(Clone, Debug)]
pub struct Received {
    pub at: Instant,
    pub authorization: Option<String>,
    pub events: Vec<HealthEvent>,
}

#[derive(Default)]
struct Record {
    requests: Vec<Received>,
    /// Check, entity and code of each fatal fault, as NVSentinel's quarantine tracks them.
    quarantine: BTreeSet<(String, String, String)>,
    answer: Option<Code>,
}

/// A gRPC server in the place of platform-connector, with the rules by which NVSentinel cordons.
pub struct Connector {
    socket: PathBuf,
    record: Arc<Mutex<Record>>,
    server: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Connector {
    pub fn socket(node: &Node) -> PathBuf {
        node.path("nvsentinel.sock")
    }

    pub fn new(node: &Node) -> Self {
        let mut connector = Self { socket: Self::socket(node), record: Arc::default(), server: None };
        connector.start();
        connector
    }

    pub fn start(&mut self) {
        let _ = fs::remove_file(&self.socket);
        let listener = UnixListener::bind(&self.socket).unwrap();
        listener.set_nonblocking(true).unwrap();
        let record = self.record.clone();
        let method = service_fn(move |request| std::future::ready(record.lock().unwrap().receive(request)));
        let service = service_fn(move |request: http::Request<Body>| {
            assert_eq!(request.uri().path(), "/datamodels.PlatformConnector/HealthEventOccurredV1");
            let method = method.clone();
            async move {
                Ok::<_, Infallible>(
                    Grpc::new(tonic_prost::ProstCodec::default()).unary(method, request).await,
                )
            }
        });
        let (stop, stopped) = oneshot::channel();
        let serve = async {
            let incoming = UnixListenerStream::new(tokio::net::UnixListener::from_std(listener).unwrap());
            tokio::select! {
                outcome = Server::builder().serve_with_incoming(service, incoming) => outcome.unwrap(),
                _ = stopped => {}
            }
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        self.server = Some((stop, thread::spawn(move || runtime.block_on(serve))));
    }

    /// Leaves a dead socket behind.
    pub fn crash(&mut self) {
        if let Some((stop, thread)) = self.server.take() {
            drop(stop);
            thread.join().unwrap();
        }
    }

    pub fn stop(&mut self) {
        self.crash();
        fs::remove_file(&self.socket).unwrap();
    }

    /// From now on requests still take effect, but are answered with this error.
    pub fn answer_with(&self, error: Option<Code>) {
        self.record.lock().unwrap().answer = error;
    }

    /// Forgets the requests, but not their effect.
    pub fn clear(&self) {
        self.record.lock().unwrap().requests.clear();
    }

    pub fn requests(&self) -> Vec<Received> {
        self.record.lock().unwrap().requests.clone()
    }

    /// Waits for the first event that begins like this, and says when it came.
    #[allow(dead_code, reason = "the benchmarks use it")]
    #[track_caller]
    pub fn arrival(&self, beginning: &str) -> Instant {
        let has_it =
            |request: &Received| request.events.iter().any(|event| brief(event).starts_with(beginning));
        eventually(|| {
            self.requests().into_iter().find(has_it).ok_or(format!("{beginning} in {:?}", self.briefs()))
        })
        .at
    }

    pub fn events(&self) -> Vec<HealthEvent> {
        self.requests().into_iter().flat_map(|request| request.events).collect()
    }

    pub fn briefs(&self) -> Vec<String> {
        self.events().iter().map(brief).collect()
    }

    /// Waits for exactly these events, then forgets them.
    #[track_caller]
    pub fn expect(&self, expected: &[&str]) {
        becomes(|| self.briefs(), expected);
        self.clear();
    }

    /// Waits for the last request of a start: the switches' if the node has any, else the GPUs'.
    #[track_caller]
    pub fn wait_for_greeting(&self) {
        let has_switches = self.socket.with_file_name("node/pci/devices/0000:05:00.0").exists();
        let class = if has_switches { "NVSWITCH" } else { "GPU" };
        let is_last =
            |event: &HealthEvent| event.component_class == class && event.check_name == "GpuSmWatch";
        eventually(|| {
            self.events().iter().any(is_last).then_some(()).ok_or(format!("a greeting: {:?}", self.briefs()))
        });
    }

    pub fn is_cordoned(&self) -> bool {
        !self.record.lock().unwrap().quarantine.is_empty()
    }
}

impl Drop for Connector {
    fn drop(&mut self) {
        self.crash();
    }
}

impl Record {
    fn receive(&mut self, request: Request<HealthEvents>) -> Result<Response<()>, Status> {
        let authorization =
            request.metadata().get("authorization").map(|value| value.to_str().unwrap().to_owned());
        let HealthEvents { version, events } = request.into_inner();
        assert_eq!(version, 1);
        events.iter().for_each(|event| self.act_on(event));
        self.requests.push(Received { at: Instant::now(), authorization, events });
        self.answer.map_or(Ok(Response::new(())), |code| Err(Status::new(code, "as the test asked")))
    }

    fn act_on(&mut self, event: &HealthEvent) {
        if event.processing_strategy() != Strategy::ExecuteRemediation || event.component_class != "GPU" {
            return;
        }
        let entities: Vec<String> =
            event.entities_impacted.iter().map(|e| format!("{}={}", e.entity_type, e.entity_value)).collect();
        if event.is_healthy {
            self.quarantine.retain(|(check, entity, code)| {
                *check != event.check_name
                    || !(entities.is_empty() || entities.contains(entity))
                    || !(event.error_code.is_empty() || event.error_code.contains(code))
            });
        } else if event.is_fatal {
            let entities = if entities.is_empty() { vec![String::new()] } else { entities };
            let key = |entity| (event.check_name.clone(), entity, event.error_code.concat());
            self.quarantine.extend(entities.into_iter().map(key));
        }
    }
}

/// `Mem GPU=3 VOLATILE_DBE_DETECTED COMPONENT_RESET`, or `Mem GPU=3 ok`, with the code if only one has
/// ended, and with `STORE_ONLY` if it is.
pub fn brief(event: &HealthEvent) -> String {
    let mut words = vec![event.check_name.trim_start_matches("Gpu").trim_end_matches("Watch").to_owned()];
    words.extend(
        event
            .entities_impacted
            .first()
            .map(|entity| format!("{}={}", entity.entity_type, entity.entity_value)),
    );
    words.extend(event.is_healthy.then(|| "ok".to_owned()));
    words.extend(event.error_code.iter().map(|code| code.trim_start_matches("DCGM_FR_").to_owned()));
    words.extend((!event.is_healthy).then(|| event.recommended_action().name().to_owned()));
    let strategy = event.processing_strategy();
    words.extend((strategy != Strategy::ExecuteRemediation).then(|| strategy.name().to_owned()));
    words.join(" ")
}
