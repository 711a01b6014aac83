//! GPUs that another plugin offers, so that only a taint keeps pods off them.

use serde_json::{Value, json};

use super::{
    stand_in::StandIn,
    testbed::{
        Cluster,
        run::{GPU, reset_gpus, uuid},
    },
};
use crate::support::{Node, becomes};

const OURS: &str = "chipmedic/unhealthy";
const SHARED: &str = "nvidia.com/gpu.shared";
const CLIENTS: [&str; 4] = ["device-plugin", "dcgm", "dcgm-exporter", "gpu-feature-discovery"];
const PAUSED: &str = "paused-by-chipmedic";

/// As the simulator makes it.
fn mig_uuid(node: &Node, gpu: usize, instance: usize) -> String {
    format!("MIG-{instance:02x}{}", &uuid(node, gpu)[6..])
}

#[test]
#[ignore = "needs the test bed"]
fn cluster_behind_a_taint_every_replica_and_instance_of_the_gpu_is_evicted_and_no_other() {
    let (cluster, node) = (Cluster::up(), Node::new("--node h100"));
    node.sim("mig gpu2 2");
    let (small, large) = ("nvidia.com/mig-1g.10gb", "nvidia.com/mig-3g.40gb");
    let offer = [
        (GPU, vec!["0".to_owned()]),
        (SHARED, (0..2).map(|replica| format!("{}::{replica}", uuid(&node, 1))).collect()),
        (small, vec![mig_uuid(&node, 2, 0)]),
        (large, vec!["2:1".to_owned()]),
        ("nvidia.com/odd", vec!["what".to_owned()]),
    ];
    let _plugin = StandIn::start(&cluster, &offer);
    cluster.gpu_pods(GPU, &["whole"]);
    cluster.gpu_pods(SHARED, &["replica-a", "replica-b"]);
    cluster.gpu_pods(small, &["small"]);
    cluster.gpu_pods(large, &["large"]);
    cluster.gpu_pods("nvidia.com/odd", &["odd"]);
    cluster.kubectl("taint node testbed theirs=1:NoSchedule");

    // Without the right to taint there is no fence, and so no eviction.
    let config = "[brake]\nenabled = false";
    let agent = cluster.run_with_rights(&node, "recover", config, "observe");
    agent.wait_until_seeing();
    let xid = "NVRM: Xid (PCI:0000:3a:00 GPU-I:08 GPU-CI:00): 31, pid=7, name=a, MMU Fault";
    node.sim_words(&["kmsg", xid]);
    becomes(|| cluster.reasons("large"), ["Error"]);
    node.sim("fault gpu1 xid:119");
    agent.wait_until_waiting("gpu1", "pod default/odd");
    cluster.kubectl("delete pod odd");
    agent.wait_until_waiting("gpu1", "withdrawal to be confirmed");
    becomes(|| agent.log().matches("cannot keep this node's taint").count(), 1);
    assert_eq!((cluster.undisturbed_pods().len(), cluster.reasons("small")), (5, vec![]));
    drop(agent);

    cluster.protect("replica-b");
    let agent = cluster.run(&node, "recover", "[brake]\ncool_down = '1s'");
    agent.wait_until_waiting("gpu1", "The disruption budget replica-b");
    becomes(|| cluster.undisturbed_pods(), ["large", "replica-b", "small", "whole"]);
    cluster.kubectl(&format!("taint node testbed {OURS}-"));
    becomes(|| cluster.taints(), ["theirs", OURS]);
    assert_eq!(reset_gpus(&node), [""; 0]);
    cluster.kubectl("delete pdb replica-b");
    becomes(|| (reset_gpus(&node), cluster.taints()), (vec!["gpu1".to_owned()], vec!["theirs".to_owned()]));
    assert_eq!(cluster.undisturbed_pods(), ["large", "small", "whole"]);

    cluster.kubectl("cordon testbed");
    node.sim("fault gpu2 xid:120");
    becomes(|| reset_gpus(&node), ["gpu1", "gpu2"]);
    becomes(|| cluster.taints(), ["theirs", "node.kubernetes.io/unschedulable"]);
    assert_eq!(cluster.undisturbed_pods(), ["whole"]);
    becomes(|| cluster.reasons("small"), ["Fault", "Eviction"]);
}

#[test]
#[ignore = "needs the test bed"]
fn cluster_the_operators_clients_are_paused_for_a_reset_and_restored_even_after_a_kill() {
    let (cluster, node) = (Cluster::up(), Node::new("--node h100"));
    let label = |client: &str, value: &str| {
        cluster.kubectl(&format!("label --overwrite node testbed nvidia.com/gpu.deploy.{client}={value}"));
    };
    let labels = || {
        let metadata = cluster.node()["metadata"].take();
        json!(CLIENTS.map(|client| &metadata["labels"][format!("nvidia.com/gpu.deploy.{client}")]))
    };
    for (client, value) in CLIENTS.into_iter().zip(["true", "false", "true", "true"]) {
        label(client, value);
    }
    let start = |mode| cluster.run_with_rights(&node, mode, "", "recover");
    let agent = start("recover");
    agent.wait_until_seeing();
    node.sim("hold gpu3 dcgm-exporter");
    node.sim("fault gpu3 xid:119");
    becomes(labels, json!([PAUSED, "false", PAUSED, PAUSED]));
    node.sim("let-go gpu3");
    becomes(labels, json!(["true", "false", "true", "true"]));
    becomes(|| (reset_gpus(&node), cluster.taints()), (vec!["gpu3".to_owned()], vec![]));

    node.sim("hold gpu4 dcgm-exporter");
    node.sim("fault gpu4 xid:119");
    becomes(labels, json!([PAUSED, "false", PAUSED, PAUSED]));
    drop(agent);
    label("gpu-feature-discovery", "false");
    assert_eq!(cluster.taints(), [OURS]);
    let _agent = start("observe");
    becomes(labels, json!(["true", "false", "true", "false"]));
    becomes(|| cluster.taints(), [""; 0]);
    assert_eq!(cluster.node()["metadata"]["annotations"]["chipmedic/paused-labels"], Value::Null);
    assert_eq!(reset_gpus(&node), ["gpu3"]);
}

#[test]
#[ignore = "needs the test bed"]
fn cluster_the_taint_outlasts_a_reboot_until_the_driver_has_read_the_gpu() {
    let (cluster, node) = (Cluster::up(), Node::new("--node h100 --speed 20 --no-dcgm"));
    let agent = cluster.run(&node, "protect", "");
    agent.wait_until_seeing();
    node.sim("fault gpu3 xid:62");
    becomes(|| cluster.taints(), [OURS]);
    drop(agent);
    node.sim("reboot");
    node.sim("driver down");
    let agent = cluster.run(&node, "protect", "");
    becomes(|| cluster.condition("AcceleratorUnmonitored")["status"].take(), "True");
    assert_eq!((agent.faults(), cluster.taints()), (vec![], vec![OURS.to_owned()]));
    node.sim("driver ok");
    becomes(|| cluster.taints(), [""; 0]);
}
