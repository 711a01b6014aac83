//! A fault that needs a reboot, with the test in kured's place.

use serde_json::{Value, json};

use super::{
    stand_in::StandIn,
    testbed::{
        Cluster,
        run::{GPU, uuid},
    },
};
use crate::support::{Node, becomes};

fn is_cordoned(cluster: &Cluster) -> bool {
    cluster.node()["spec"]["unschedulable"] == true
}

/// kured drains the node once more. It notes that the node was cordoned already, and so never uncordons it.
fn reboot_as_kured(cluster: &Cluster, node: &Node) {
    cluster.kubectl("drain testbed --force --ignore-daemonsets --delete-emptydir-data");
    node.sim("reboot");
}

#[test]
#[ignore = "needs the test bed"]
fn cluster_a_reboot_cordons_drains_and_hands_over_and_then_lifts_only_its_own_cordon() {
    let (cluster, node) = (Cluster::up(), Node::new("--node h100 --speed 5"));
    let _plugin =
        StandIn::start(&cluster, &[(GPU, vec![uuid(&node, 0)]), ("example.com/other", vec!["x".into()])]);
    let mut template = Cluster::gpu_pod_object("daemon", GPU, 0);
    template["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
    let spec = json!({"selector": {"matchLabels": {"app": "daemon"}}, "template": {"metadata": template["metadata"], "spec": template["spec"]}});
    cluster.apply(
        &json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "daemon"}, "spec": spec}),
    );
    cluster.gpu_pods(GPU, &["job"]);
    cluster.gpu_pods("example.com/other", &["web"]);
    cluster.protect("web");
    becomes(|| cluster.undisturbed_pods().len(), 3);
    let daemon = cluster.undisturbed_pods().remove(0);

    let sentinel = node.path("reboot-required");
    let agent = cluster.run(
        &node,
        "recover",
        &format!(
            "boot_grace = '5s'\n[brake]\ncool_down = '1s'\n[reboot]\nattempts = 3\nsentinel = {sentinel:?}"
        ),
    );
    agent.wait_until_seeing();
    node.sim("fault gpu3 xid:79 --until reboot");
    agent.wait_until_waiting("gpu3", "The disruption budget web");
    assert!(is_cordoned(&cluster) && !sentinel.exists());
    becomes(|| cluster.undisturbed_pods(), [daemon.as_str(), "web"]);
    cluster.kubectl("uncordon testbed");
    becomes(|| is_cordoned(&cluster), true);
    // A pause calls the reboot off, but whoever works on the node relies on the cordon.
    agent.ask(&["pause"]);
    becomes(|| cluster.condition("AcceleratorRepairing")["status"].take(), "False");
    assert!(is_cordoned(&cluster));
    agent.ask(&["resume"]);
    agent.wait_until_waiting("gpu3", "The disruption budget web");

    cluster.kubectl("delete pdb web");
    becomes(|| sentinel.exists(), true);
    // A pod that has ended may be listed for a moment longer.
    let running = cluster.kubectl("get pods --field-selector status.phase=Running -o name");
    assert_eq!(running.trim(), format!("pod/{daemon}"));
    becomes(|| cluster.reasons("web"), ["Eviction"; 2]);
    reboot_as_kured(&cluster, &node);
    becomes(|| (is_cordoned(&cluster), cluster.taints(), sentinel.exists()), (false, vec![], false));
    assert_eq!(cluster.node()["metadata"]["annotations"]["chipmedic/cordoned"], Value::Null);

    cluster.kubectl("cordon testbed");
    node.sim("fault gpu4 xid:79 --until reboot");
    becomes(|| sentinel.exists(), true);
    node.sim("reboot");
    becomes(|| cluster.taints(), ["node.kubernetes.io/unschedulable"]);
    assert!(is_cordoned(&cluster));
    assert_eq!(cluster.undisturbed_pods(), [daemon]);
    assert!(!agent.log().contains("forbidden"));
}
