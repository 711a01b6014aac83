//! Asks the API server what an account may do. Every request is a dry run, which admission judges like any other.

use kube::{Client, Config, config::KubeConfigOptions};
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tonic::codegen::http;

use super::super::testbed::Cluster;
use crate::support::eventually;

pub const OWN_NODE: &str = "/api/v1/nodes/testbed";
pub const OWN_STATUS: &str = "/api/v1/nodes/testbed/status";
/// RBAC's word; the policy's messages have others.
pub const NO_RIGHT: &str = "cannot";

pub struct Account {
    client: Client,
    runtime: Runtime,
}

pub struct Attempt<'a> {
    account: &'a Account,
    method: &'static str,
    path: String,
    body: Value,
}

/// A node without a kubelet, with the pod `stranger`.
pub fn add_other_node(cluster: &Cluster) {
    cluster.apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "other"}}));
    let mut pod = Cluster::gpu_pod_object("stranger", "cpu", 0);
    pod["spec"]["nodeName"] = "other".into();
    pod["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
    cluster.apply(&pod);
}

impl Account {
    pub fn new(cluster: &Cluster, token: &str) -> Self {
        let mut file = cluster.json("config view --raw --flatten --minify");
        file["users"][0]["user"] = json!({"token": token});
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let client = runtime.block_on(async {
            let (file, options) = (serde_json::from_value(file).unwrap(), KubeConfigOptions::default());
            let mut config = Config::from_custom_kubeconfig(file, &options).await.unwrap();
            config.proxy_url = None;
            Client::try_from(config).unwrap()
        });
        Self { client, runtime }
    }

    pub fn patch(&self, path: &str, body: Value) -> Attempt<'_> {
        Attempt { account: self, method: "PATCH", path: path.to_owned(), body }
    }

    pub fn create(&self, path: &str, body: Value) -> Attempt<'_> {
        Attempt { account: self, method: "POST", path: path.to_owned(), body }
    }

    pub fn delete(&self, path: &str) -> Attempt<'_> {
        Attempt { account: self, method: "DELETE", path: path.to_owned(), body: json!({"dryRun": ["All"]}) }
    }

    /// `path` is that of the object's collection.
    pub fn replace(&self, path: &str, object: Value) -> Attempt<'_> {
        let path = format!("{path}/{}", object["metadata"]["name"].as_str().unwrap());
        Attempt { account: self, method: "PUT", path, body: object }
    }

    pub fn evict(&self, pod: &str, labels: Value) -> Attempt<'_> {
        let metadata = json!({"name": pod, "labels": labels});
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata});
        self.create(&format!("/api/v1/namespaces/default/pods/{pod}/eviction"), eviction)
    }
}

/// Both wait, since new rights and policies take a moment to be in force.
impl Attempt<'_> {
    #[track_caller]
    pub fn is_allowed(&self) {
        eventually(|| self.send());
    }

    #[track_caller]
    pub fn is_denied(&self, words: &str) {
        eventually(|| match self.send() {
            Err(refusal) if refusal.starts_with("403") && refusal.contains(words) => Ok(()),
            other => Err(format!("a denial with {words:?} of {} {}, not {other:?}", self.path, self.body)),
        });
    }

    fn send(&self) -> Result<(), String> {
        let kind = if self.method == "PATCH" { "strategic-merge-patch+json" } else { "json" };
        let request = http::Request::builder().method(self.method).uri(format!("{}?dryRun=All", self.path));
        let request = request.header("content-type", format!("application/{kind}"));
        let request = request.body(self.body.to_string().into_bytes()).unwrap();
        match self.account.runtime.block_on(self.account.client.request_text(request)) {
            Ok(_) => Ok(()),
            Err(kube::Error::Api(status)) => Err(format!("{} {}", status.code, status.message)),
            Err(error) => Err(error.to_string()),
        }
    }
}
