//! Dynamic vNPUs, through crashes and outages.

use serde_json::{Value, json};

use super::{REAL, testbed::Cluster};
use crate::support::{Node, becomes};

const CORES: &str = "huawei.com/npu-core";

/// What the driver did, as `+116 -116`. No vNPU may ever be taken from a container.
fn history(node: &Node) -> String {
    let log = node.sim("log");
    let words = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).filter_map(|entry| {
        assert_ne!(entry["in_container"], true, "{entry}");
        let sign = if entry["event"] == "vnpu_create" { '+' } else { '-' };
        Some(format!("{sign}{}", entry.get("vnpu")?))
    });
    words.collect::<Vec<_>>().join(" ")
}

#[test]
#[ignore = "needs the test bed"]
fn cluster_dynamic_vnpus_last_as_long_as_their_pods_whenever_the_agent_dies() {
    let (cluster, node) = (Cluster::up(), Node::new("--node 910b --speed 2"));
    let start = || cluster.agent(&node, &["compat", "ascend", "-volcanoType", "-presetVirtualDevice=false"]);
    let place = |name, cores, order| {
        cluster.pod(name, CORES, cores, json!({}), json!({CORES: order, "predicate-time": "1"}))
    };
    let fails_with = |pod: &str, cause: &str| {
        let message = || cluster.json(&format!("get pod {pod}"))["status"]["message"].to_string();
        becomes(|| Some(message()).filter(|message| !message.contains(cause)), None);
    };
    let agent = start();
    cluster.wait_for_allocatable(CORES, 160);
    place("small", 5, "1-vir05_1c_16g");
    place("large", 40, "2,3");
    assert_eq!([cluster.visible_devices("small"), cluster.visible_devices("large")], ["116", "2,3"]);
    assert_eq!(cluster.annotation("small", REAL), "Ascend910-5c.1cpu.16g-116-1_0");
    cluster.wait_for_list("", "0,4,5,6,7");
    node.sim("fault npu1 ascend:80E18402");
    cluster.wait_for_allocatable(CORES, 140);
    cluster.wait_for_list("-Unhealthy", "1");
    node.sim("clear npu1");
    cluster.wait_for_allocatable(CORES, 160);

    // The driver has made it, and nobody hears of its id: first for the deadline, then for a kill.
    node.sim("vnpus --create hang-after");
    place("late", 5, "1-vir05_1c_16g");
    fails_with("late", "vir05_1c_16g on npu1: the driver did not answer within 30s");
    becomes(|| history(&node), "+116 +117 -117");
    place("orphaned", 5, "1-vir05_1c_16g");
    becomes(|| history(&node), "+116 +117 -117 +117");
    drop(agent);
    node.sim("vnpus");
    fails_with("orphaned", "Allocate failed");

    cluster.control("stop", "apiserver");
    let agent = start();
    becomes(|| agent.log().contains("no vNPU is destroyed while the API server does not answer"), true);
    assert_eq!(history(&node), "+116 +117 -117 +117");
    cluster.control("start", "apiserver");
    becomes(|| history(&node), "+116 +117 -117 +117 -117");

    // Its container outlives a pod that is deleted without grace.
    cluster.control("restart", "kubelet");
    node.sim("container 116 in");
    cluster.kubectl("delete pod small");
    becomes(|| agent.log().contains("vNPU 116: the driver says that a container has it"), true);
    node.sim("container 116 out");
    becomes(|| history(&node), "+116 +117 -117 +117 -117 -116");
    cluster.wait_for_list("", "0,1,4,5,6,7");
}
