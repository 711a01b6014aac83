//! The plain manifests of the two drop-ins.

use serde_json::{Value, json};

use super::{
    super::testbed::{Cluster, NPU},
    deploy,
};
use crate::support::{Connector, L5, Node, becomes};

/// Changes only the image's repository, the simulator's settings, and the host paths that are not the node's own.
fn apply(cluster: &Cluster, manifest: &str, node: &Node) {
    let create = format!("create --dry-run=client -o json -f {}", deploy(manifest).display());
    let objects = cluster.kubectl(&create);
    for object in serde_json::Deserializer::from_str(&objects).into_iter::<Value>() {
        let mut object = object.unwrap();
        if let Some(pod) = object.pointer_mut("/spec/template/spec") {
            simulate(pod, node);
        }
        cluster.apply(&object);
    }
}

fn simulate(pod: &mut Value, node: &Node) {
    let push = |list: &mut Value, item| list.as_array_mut().unwrap().push(item);
    for volume in pod["volumes"].as_array_mut().unwrap() {
        let Some(path) = volume.pointer_mut("/hostPath/path") else { continue };
        match path.as_str().unwrap() {
            "/var/run/nvsentinel" => *path = json!(Connector::socket(node).parent()),
            "/usr/local/Ascend/driver" => *path = json!(node.dir()),
            own if own.starts_with("/var/lib/") || own.starts_with("/run/") => {}
            shared => *path = json!(node.path(&shared.replace('/', "-"))),
        }
    }
    push(&mut pod["volumes"], json!({"name": "sim", "hostPath": {"path": node.dir()}}));
    let container = &mut pod["containers"][0];
    container["image"] = format!("localhost/{}", container["image"].as_str().unwrap()).into();
    push(&mut container["volumeMounts"], json!({"name": "sim", "mountPath": node.dir()}));
    push(&mut container["env"], json!({"name": "CHIPMEDIC_SIM", "value": node.dir()}));
}

#[test]
#[ignore = "needs the test bed"]
fn cluster_each_plain_manifest_runs_its_drop_in() {
    let (cluster, gpus, npus) = (Cluster::up(), Node::new("--node h100"), Node::new("--node 910b"));
    cluster.load_image(&["-dcgm-4.x", "-ascend"]);
    cluster.kubectl(
        "label node testbed workerselector=dls-worker-node nvsentinel.dgxc.nvidia.com/dcgm.version=4.x",
    );
    let connector = Connector::new(&gpus);
    apply(&cluster, "nvsentinel-monitor.yaml", &gpus);
    apply(&cluster, "ascend-device-plugin.yaml", &npus);

    cluster.kubectl("rollout status daemonset chipmedic-monitor --timeout 80s");
    connector.wait_for_greeting();
    connector.clear();
    gpus.sim("fault gpu3 dcgm:VOLATILE_DBE_DETECTED");
    connector.expect(&["Mem GPU=3 VOLATILE_DBE_DETECTED COMPONENT_RESET"]);

    cluster.wait_for_allocatable(NPU, 8);
    npus.sim(&format!("fault npu3 {L5}"));
    cluster.wait_for_list("-Unhealthy", "3");
    becomes(
        || cluster.kubectl("-n kube-system get events --field-selector reason=Occur -o name").lines().count(),
        1,
    );
    becomes(|| cluster.node()["metadata"]["labels"]["servertype"].take(), "Ascend910B-20");
    let log = cluster.kubectl("-n kube-system logs daemonset/chipmedic-device-plugin");
    assert!(!log.contains("forbidden"), "{log}");
}
