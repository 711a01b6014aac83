//! What Volcano and outside tools see of idle chips' resets, under upstream's flags.

use serde_json::{Value, json};

use super::testbed::{Cluster, NPU};
use crate::support::{L2, L5, Node, becomes};

fn reset_info(cluster: &Cluster) -> Value {
    let node = cluster.json("get node testbed");
    serde_json::from_str(node["metadata"]["annotations"]["ResetInfo"].as_str().unwrap_or("null")).unwrap()
}

#[test]
#[ignore = "needs the test bed"]
fn cluster_an_a3_group_is_listed_before_its_reset_and_handed_on_when_that_fails() {
    let (cluster, node) = (Cluster::up(), Node::new("--node a3 --speed 20"));
    let agent = cluster.agent(&node, &["compat", "ascend", "-hotReset=2", "-thirdPartyScanDelay=200"]);
    cluster.wait_for_allocatable(NPU, 16);
    cluster.wait_for_list("-Recovering", "");
    assert_eq!((&agent.status()["mode"], reset_info(&cluster)), (&json!("recover"), Value::Null));

    // While Volcano cannot be told, the reset waits.
    cluster.control("stop", "apiserver");
    node.sim("resets --in-band fail --out-of-band fail");
    node.sim(&format!("fault npu5 {L5}"));
    agent.wait_until_waiting("npu4", "withdrawal to be confirmed");
    node.pass(30);
    assert_eq!(node.count("reset_refused"), 0);
    cluster.control("start", "apiserver");

    let entry = json!([{"CardId": 2, "DeviceId": 1, "AssociatedCardId": 3, "PhyID": 5, "LogicID": 5}]);
    becomes(|| reset_info(&cluster), json!({"ThirdPartyResetDevs": entry, "ManualResetDevs": []}));
    for list in ["-Recovering", "-Unhealthy", "-NetworkUnhealthy"] {
        assert_eq!(cluster.list(list), "4,5,6,7");
    }
    becomes(|| reset_info(&cluster), json!({"ThirdPartyResetDevs": [], "ManualResetDevs": entry}));
    cluster.wait_for_list("-Unhealthy", "5");
    assert_eq!((node.count("rescan"), cluster.list("-Recovering")), (1, String::new()));

    node.sim("reset npu5");
    becomes(|| reset_info(&cluster), json!({"ThirdPartyResetDevs": [], "ManualResetDevs": []}));
    cluster.wait_for_list("-Unhealthy", "");
}

#[test]
#[ignore = "needs the test bed"]
fn cluster_an_inference_ring_is_blocked_only_while_a_reset_waits_for_it_to_drain() {
    let (cluster, node) = (Cluster::up(), Node::new("--node 910b --speed 5"));
    cluster.kubectl("label node testbed server-usage=infer");
    let agent = cluster.agent(&node, &["compat", "ascend", "-hotReset=0", "-volcanoType=true"]);
    cluster.wait_for_allocatable(NPU, 8);
    cluster.pod("replica", NPU, 1, json!({}), json!({NPU: "Ascend910-7", "predicate-time": "1"}));
    cluster.visible_devices("replica");

    for (chip, code) in [(1, "80818C06"), (2, "81078603"), (3, "80E18402")] {
        node.sim(&format!("fault npu{chip} ascend:{code} --until never"));
    }
    cluster.wait_for_list("-Unhealthy", "3");
    assert_eq!((cluster.list("").as_str(), cluster.list("-Recovering").as_str()), ("0,1,2,4,5,6", ""));

    node.sim(&format!("fault npu0 {L2}"));
    cluster.wait_for_list("-Recovering", "0,1,2,3,4,5,6,7");
    agent.wait_until_waiting("npu0", "pod default/replica to end");
    assert_eq!((cluster.list("").as_str(), cluster.list("-Unhealthy").as_str()), ("", "0,3"));
    cluster.wait_for_allocatable(NPU, 6);

    cluster.kubectl("delete pod replica");
    cluster.wait_for_list("", "0,1,2,4,5,6,7");
    assert_eq!(node.resets(), ["in-band 0,1,2,3,4,5,6,7 with 0"]);
}
