//! The real API server, behind a proxy that makes trouble.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::{Request, State},
    http::{Method, StatusCode, header},
    response::{IntoResponse, Response},
};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::json;
use tokio::sync::oneshot;

use super::{
    stand_in::StandIn,
    testbed::{
        Cluster,
        run::{GPU, reset_gpus, uuid},
    },
};
use crate::support::{Agent, Node, becomes};

const RETRY_AFTER: Duration = Duration::from_secs(3);
const NODES: &str = "/api/v1/nodes";
const PODS: &str = "/api/v1/pods";

#[derive(Clone, Copy, Default, PartialEq)]
enum Trouble {
    #[default]
    None,
    Throttles,
    NeverAnswers,
    /// Every other write to an object is refused.
    Conflicts,
}

#[derive(Default)]
struct Script {
    trouble: Trouble,
    /// Their watches have expired, until they are listed again.
    expired: BTreeSet<&'static str>,
    conflicted: BTreeSet<String>,
    /// When the node's conditions were refused.
    throttled: Vec<Instant>,
}

type Shared = Arc<Mutex<Script>>;

impl Script {
    /// The answer that takes the server's place, if there is one.
    fn interfere(&mut self, request: &Request) -> Option<Response> {
        let status =
            |code: u16| json!({"kind": "Status", "status": "Failure", "code": code, "message": "no"});
        let (path, is_read) = (request.uri().path(), request.method() == Method::GET);
        let is_watch = request.uri().query().is_some_and(|query| query.contains("watch=true"));
        if is_watch && self.expired.contains(path) {
            return Some(match path {
                NODES => (StatusCode::GONE, status(410).to_string()).into_response(),
                _ => format!("{}\n", json!({"type": "ERROR", "object": status(410)})).into_response(),
            });
        }
        self.expired.remove(path);
        match self.trouble {
            Trouble::Throttles => {
                self.throttled.extend(path.ends_with("/status").then(Instant::now));
                let wait = [(header::RETRY_AFTER, RETRY_AFTER.as_secs().to_string())];
                Some((StatusCode::TOO_MANY_REQUESTS, wait, "Too many requests").into_response())
            }
            // For an Event, a conflict means that it is there already.
            Trouble::Conflicts if !is_read && !path.ends_with("/events") && !self.conflicted.remove(path) => {
                self.conflicted.insert(path.to_owned());
                Some((StatusCode::CONFLICT, status(409).to_string()).into_response())
            }
            _ => None,
        }
    }
}

async fn relay(State((script, client)): State<(Shared, kube::Client)>, request: Request) -> Response {
    // A request that has met the silence fails at its end: a watch would else wait for a minute.
    let is_silent = || script.lock().unwrap().trouble == Trouble::NeverAnswers;
    if is_silent() {
        while is_silent() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        return StatusCode::BAD_GATEWAY.into_response();
    }
    if let Some(answer) = script.lock().unwrap().interfere(&request) {
        return answer;
    }
    let (mut head, body) = request.into_parts();
    head.headers.remove(header::HOST);
    // Of two values the first counts. A watch that lasts a second soon meets each trouble.
    head.uri = head.uri.to_string().replace("watch=true", "watch=true&timeoutSeconds=1").parse().unwrap();
    let body = to_bytes(body, usize::MAX).await.unwrap_or_default();
    match client.send(Request::from_parts(head, body.into())).await {
        Ok(response) => response.map(Body::new),
        Err(_) => StatusCode::BAD_GATEWAY.into_response(),
    }
}

/// Gives its address. It serves until the sender is dropped.
fn proxy(kubeconfig: Kubeconfig, script: Shared) -> (String, oneshot::Sender<()>) {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let (address, (stop, stopped)) =
        (format!("http://{}", listener.local_addr().unwrap()), oneshot::channel());
    let serve = async move {
        let config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await;
        let client = kube::Client::try_from(config.unwrap()).unwrap();
        let router = Router::new().fallback(relay).with_state((script, client));
        tokio::select! {
            _ = axum::serve(tokio::net::TcpListener::from_std(listener).unwrap(), router) => {}
            _ = stopped => {}
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    thread::spawn(move || runtime.block_on(serve));
    (address, stop)
}

#[test]
#[ignore = "needs the test bed"]
fn cluster_a_repair_outlasts_expired_watches_throttling_silence_and_conflicts() {
    let (cluster, node, script) = (Cluster::up(), Node::new("--node h100 --no-dcgm"), Shared::default());
    let (server, _stop) =
        proxy(Kubeconfig::read_from(cluster.kubeconfig_for("recover")).unwrap(), script.clone());
    let kubeconfig = json!({
        "current-context": "proxy",
        "clusters": [{"name": "proxy", "cluster": {"server": server}}],
        "contexts": [{"name": "proxy", "context": {"cluster": "proxy", "user": "", "namespace": "kube-system"}}],
    });
    let mut command = cluster.run_command(&node, "recover", "");
    let agent =
        Agent::spawn(command.env("KUBECONFIG", node.write("kubeconfig", kubeconfig.to_string())), &node);
    let _plugin = StandIn::start(&cluster, &[(GPU, vec![uuid(&node, 1)])]);
    let is_faulty = || cluster.condition("AcceleratorFaulty")["status"].clone();
    becomes(is_faulty, "False");

    script.lock().unwrap().expired = [NODES, PODS].into();
    cluster.gpu_pods(GPU, &["job"]);
    becomes(|| script.lock().unwrap().expired.len(), 0);

    script.lock().unwrap().trouble = Trouble::Throttles;
    node.sim("fault gpu1 xid:119");
    becomes(|| script.lock().unwrap().throttled.len() >= 3, true);
    let throttled = script.lock().unwrap().throttled.clone();
    assert!(throttled.windows(2).all(|pair| pair[1] - pair[0] >= RETRY_AFTER), "{throttled:?}");

    script.lock().unwrap().trouble = Trouble::NeverAnswers;
    becomes(|| agent.log().contains("cannot write this node's conditions: no answer within"), true);
    assert_eq!((&agent.device("gpu1")["schedulable"], agent.get("/healthz").0), (&false.into(), 200));
    assert_eq!((cluster.undisturbed_pods(), reset_gpus(&node)), (vec!["job".to_owned()], vec![]));

    script.lock().unwrap().trouble = Trouble::Conflicts;
    agent.wait_for_steps(&["recovering", "evicting", "reset", "recovered"]);
    becomes(|| (cluster.taints().len(), is_faulty()), (0, "False".into()));
    becomes(|| cluster.reasons("job"), ["Fault", "Eviction"]);
    assert_eq!(reset_gpus(&node), ["gpu1"]);
}
