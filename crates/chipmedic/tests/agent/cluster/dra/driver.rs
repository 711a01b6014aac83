//! Stands in for NVIDIA's DRA driver, and makes the claims and pods that use it.

use std::{collections::BTreeSet, thread};

use chipmedic_kubernetes::fake::FakeDraDriver;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::super::testbed::{
    Cluster,
    run::{GPU, uuid},
};
use crate::support::{Node, becomes};

pub const DRIVER: &str = "gpu.nvidia.com";
const API: &str = "resource.k8s.io/v1";

/// It never hears of a fault, like the real one with its default settings.
pub struct Driver<'a> {
    cluster: &'a Cluster,
    node: &'a Node,
    _stop: oneshot::Sender<()>,
}

/// The API server serves DeviceTaintRules. The scheduler heeds them only if it is among `gated`.
pub fn cluster_with_rules(gated: &[&str]) -> Cluster {
    const GATE: &str = "--feature-gates=DRADeviceTaints=true";
    let api_server = format!("{GATE} --runtime-config=resource.k8s.io/v1alpha3=true");
    let names: Vec<String> = gated.iter().map(|it| format!("TESTBED_{it}_ARGS")).collect();
    let mut variables = vec![
        ("TESTBED_APISERVER_ARGS", api_server.as_str()),
        ("TESTBED_KUBELET_ARGS", "--node-status-update-frequency=1s"),
    ];
    variables.extend(names.iter().map(|name| (name.as_str(), GATE)));
    Cluster::up_with(&[], &variables)
}

impl<'a> Driver<'a> {
    pub fn start(cluster: &'a Cluster, node: &'a Node) -> Self {
        let kubectl = cluster.command();
        let allocated = move |namespace: &str, name: &str| {
            let mut get = std::process::Command::new(kubectl.get_program());
            get.envs(kubectl.get_envs().filter_map(|(key, value)| Some((key, value?))));
            let output =
                get.args(["-n", namespace, "get", "resourceclaim", name, "-o", "json"]).output().unwrap();
            let claim: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
            devices(&claim).map(|device| ("testbed".to_owned(), device)).collect()
        };
        let (kubelet_dir, (stop, stopped)) = (cluster.file("kubelet"), oneshot::channel());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        thread::spawn(move || {
            runtime.block_on(async {
                let _driver = FakeDraDriver::start(&kubelet_dir, DRIVER, allocated).unwrap();
                _ = stopped.await;
            });
        });
        for kind in ["gpu", "mig"] {
            let cel = json!({"expression": format!("device.attributes['{DRIVER}'].type == '{kind}'")});
            let (metadata, spec) =
                (json!({"name": format!("{kind}.nvidia.com")}), json!({"selectors": [{"cel": cel}]}));
            cluster.apply(
                &json!({"apiVersion": API, "kind": "DeviceClass", "metadata": metadata, "spec": spec}),
            );
        }
        cluster.kubectl("label namespace default resource.kubernetes.io/admin-access=true");
        Self { cluster, node, _stop: stop }
    }

    /// A whole GPU, which is named by its minor number and not by its index.
    pub fn gpu(&self, gpu: usize, minor: usize) -> Value {
        let attributes = json!({"type": {"string": "gpu"}, "uuid": {"string": uuid(self.node, gpu)}});
        json!({"name": format!("gpu-{minor}"), "attributes": attributes})
    }

    /// A MIG device that would be made on demand.
    pub fn instance(&self, gpu: usize, minor: usize, start: usize) -> Value {
        let attributes = json!({"type": {"string": "mig"}, "parentUUID": {"string": uuid(self.node, gpu)}});
        json!({"name": format!("gpu-{minor}-mig-1g10gb-19-{start}"), "attributes": attributes})
    }

    /// Like the real one, it has one slice for the node, in a pool of the node's name.
    pub fn publish(&self, devices: &[Value]) {
        let pool = json!({"name": "testbed", "generation": 1, "resourceSliceCount": 1});
        let spec = json!({"driver": DRIVER, "nodeName": "testbed", "pool": pool, "devices": devices});
        let metadata = json!({"name": "testbed-gpus"});
        self.cluster
            .apply(&json!({"apiVersion": API, "kind": "ResourceSlice", "metadata": metadata, "spec": spec}));
    }

    pub fn request(&self, gpu: usize) -> Value {
        let expression = format!("device.attributes['{DRIVER}'].uuid == '{}'", uuid(self.node, gpu));
        json!({"deviceClassName": DRIVER, "selectors": [{"cel": {"expression": expression}}]})
    }

    /// A claim that pods share by its name.
    pub fn claim(&self, name: &str, request: Value) {
        let spec = json!({"devices": {"requests": [{"name": "gpu", "exactly": request}]}});
        self.cluster.apply(
            &json!({"apiVersion": API, "kind": "ResourceClaim", "metadata": {"name": name}, "spec": spec}),
        );
    }

    /// A template, and a pod that gets a claim of its own from it.
    pub fn pod_object(&self, name: &str, request: Value) -> Value {
        let spec = json!({"spec": {"devices": {"requests": [{"name": "gpu", "exactly": request}]}}});
        let metadata = json!({"name": name});
        self.cluster.apply(
            &json!({"apiVersion": API, "kind": "ResourceClaimTemplate", "metadata": metadata, "spec": spec}),
        );
        pod_with(name, "resourceClaimTemplateName", name)
    }

    pub fn pod(&self, name: &str, gpu: usize) {
        self.cluster.apply(&self.pod_object(name, self.request(gpu)));
    }

    /// As the GPU Operator runs DCGM's exporter: it claims all whole GPUs, and tolerates only the node's taint.
    pub fn exporter(&self, label: &str) {
        let all = json!({"deviceClassName": DRIVER, "allocationMode": "All", "adminAccess": true});
        let mut pod = self.pod_object("exporter", all);
        pod["spec"]["nodeSelector"] = json!({label: "true"});
        pod["spec"]["tolerations"] = json!([{"key": "chipmedic/unhealthy", "operator": "Exists"}]);
        self.cluster.apply(&workload("DaemonSet", pod, json!({})));
    }

    /// The devices that our rules select.
    #[track_caller]
    pub fn wait_for_rules(&self, expected: &[&str]) {
        let selected = || {
            let rules = self.cluster.json("get devicetaintrules");
            let rules = rules["items"].as_array().unwrap().iter();
            let mut names: Vec<_> =
                rules.map(|it| it["spec"]["deviceSelector"]["device"].as_str().unwrap().to_owned()).collect();
            names.sort();
            names
        };
        becomes(selected, expected);
    }

    /// The uids of the running pods with this label `app`.
    pub fn running(&self, app: &str) -> BTreeSet<String> {
        let pods = self.cluster.json(&format!("get pods -l app={app} --field-selector status.phase=Running"));
        let staying = pods["items"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["metadata"]["deletionTimestamp"].is_null());
        staying.map(|it| it["metadata"]["uid"].to_string()).collect()
    }
}

fn devices(claim: &Value) -> impl Iterator<Item = String> {
    let results = claim["status"]["allocation"]["devices"]["results"].as_array().into_iter().flatten();
    results.map(|it| it["device"].as_str().unwrap().to_owned())
}

/// `key` says whether `source` names a claim or a template.
pub fn pod_with(name: &str, key: &str, source: &str) -> Value {
    let mut pod = Cluster::gpu_pod_object(name, GPU, 0);
    pod["spec"]["containers"][0]["resources"] = json!({"claims": [{"name": "gpu"}]});
    pod["spec"]["resourceClaims"] = json!([{"name": "gpu", key: source}]);
    pod
}

/// A controller of such pods, with `spec` added to its own.
pub fn workload(kind: &str, pod: Value, mut spec: Value) -> Value {
    let (name, labels) = (&pod["metadata"]["name"], &pod["metadata"]["labels"]);
    spec["selector"] = json!({"matchLabels": labels});
    spec["template"] = json!({"metadata": {"labels": labels}, "spec": pod["spec"]});
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}
