//! The chart's life on an NPU node, and `leave` with the marks that only a killed agent leaves.

use serde_json::{Value, json};

use super::{
    super::testbed::{Cluster, DEVICE_INFO, NPU},
    account::{NO_RIGHT, OWN_NODE, OWN_STATUS, add_other_node},
    release::Release,
};
use crate::support::{L5, Node, becomes, chipmedic};

#[test]
#[ignore = "needs the test bed"]
fn cluster_the_chart_takes_an_npu_node_through_every_mode_confines_its_agent_and_leaves_no_mark() {
    let (cluster, node) = (Cluster::up(), Node::new("--node 910b"));
    cluster.kubectl("label node testbed workerselector=dls-worker-node");
    add_other_node(&cluster);

    let release = Release::install(&cluster, &node, "ascend");
    node.sim(&format!("fault npu3 {L5} --until reset"));
    becomes(|| cluster.condition("AcceleratorFaulty")["status"].take(), "True");
    release.assert_runs_in("observe");
    assert_eq!(cluster.node()["status"]["capacity"][NPU], Value::Null);

    release.upgrade(json!({"mode": "protect", "config": {"ascend": {"runtime": true}, "mindcluster": {}}}));
    cluster.wait_for_allocatable(NPU, 7);
    cluster.wait_for_list("-Unhealthy", "3");
    becomes(|| cluster.node()["metadata"]["labels"]["servertype"].take(), "Ascend910B-20");
    cluster.pod("job", NPU, 1, json!({}), json!({}));
    assert_eq!(
        cluster.annotation("job", "huawei.com/AscendReal"),
        format!("Ascend910-{}", cluster.visible_devices("job"))
    );
    release.assert_runs_in("protect");
    mindclusters_rights_are_confined(&cluster, &release);
    assert_eq!(node.resets(), [""; 0]);

    release.ask("isolate npu6 --reason suspect");
    let recovery = json!({"evict": true, "waits": {"idle": "1s"}});
    release.upgrade(json!({"mode": "recover", "ascend": {"config": {"recovery": recovery}}}));
    becomes(|| node.resets(), ["in-band 0,1,2,3,4,5,6,7 with 0"]);
    cluster.wait_for_list("-Unhealthy", "6");
    assert_eq!(cluster.undisturbed_pods(), [""; 0]);
    node.sim("fault npu1 ascend:80E18405");
    let is_told = |event: &Value| event["reason"] == "Occur";
    becomes(
        || cluster.json("-n kube-system get events")["items"].as_array().unwrap().iter().any(is_told),
        true,
    );
    release.assert_runs_in("recover");

    // One value takes it all back, although `[mindcluster]` is no part of this mode.
    release.upgrade(json!({"mode": "observe"}));
    release.assert_runs_in("observe");
    assert_eq!(release.device("npu6")["state"], "isolated");
    release.uninstall();
    assert!(!cluster.plugin_dir().join("Ascend910.sock").exists());

    leave_restores_paused_labels_and_spares_what_is_not_ours(&cluster, &node);
}

fn mindclusters_rights_are_confined(cluster: &Cluster, release: &Release) {
    let agent = release.account();
    let pod = |name: &str, patch| agent.patch(&format!("/api/v1/namespaces/default/pods/{name}"), patch);
    let note = || json!({"metadata": {"annotations": {"huawei.com/kltDev": "x"}}});
    pod("job", note()).is_allowed();
    pod("stranger", note()).is_denied("only the pods of its own node");
    pod("job", json!({"spec": {"activeDeadlineSeconds": 1}})).is_denied("only a pod's annotations");
    pod("job", json!({"metadata": {"labels": {"a": "b"}}})).is_denied("only a pod's annotations");

    let maps = |namespace: &str| format!("/api/v1/namespaces/{namespace}/configmaps");
    let map = |name: &str| json!({"metadata": {"name": name}});
    for name in ["reset-config-job", "settings"] {
        cluster.config_map("default", name, json!({}), json!({}));
    }
    agent.replace(&maps("kube-system"), map(DEVICE_INFO)).is_allowed();
    agent.replace(&maps("default"), map("reset-config-job")).is_allowed();
    agent.replace(&maps("default"), map("settings")).is_denied("its own node's device info");
    agent
        .create(&maps("kube-system"), map("mindx-dl-deviceinfo-other"))
        .is_denied("its own node's device info");
    agent.create(&maps("default"), map("reset-config-new")).is_denied(NO_RIGHT);

    agent.patch("/api/v1/nodes/other/status", note()).is_denied("only its own node");
    agent.patch(OWN_STATUS, json!({"metadata": {"labels": {"workerselector": "x"}}})).is_denied("this label");
    let taint = json!({"spec": {"taints": [{"key": "chipmedic/unhealthy", "effect": "NoSchedule"}]}});
    agent.patch(OWN_NODE, taint).is_denied("add it only where it withdraws GPUs");
}

fn leave_restores_paused_labels_and_spares_what_is_not_ours(cluster: &Cluster, node: &Node) {
    let label = "nvidia.com/gpu.deploy.dcgm";
    let agent = cluster.run(node, "observe", "");
    agent.status();
    cluster.kubectl(&format!("label node testbed {label}=paused-by-chipmedic"));
    cluster.kubectl(&format!("annotate node testbed chipmedic/paused-labels={label}"));
    cluster.kubectl("cordon testbed");
    let leave = || {
        let mut command = chipmedic();
        command.arg("leave").arg("--state-dir").arg(node.state_dir()).env("NODE_NAME", "testbed");
        command.env("KUBECONFIG", cluster.kubeconfig_for("protect")).output().unwrap()
    };
    let refusal = leave();
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("another agent is using"), "{refusal:?}");
    assert_eq!(cluster.node()["metadata"]["labels"][label], "paused-by-chipmedic");

    drop(agent);
    std::fs::write(node.state_dir().join("notes"), "").unwrap();
    becomes(|| leave().status.success(), true);
    let files = std::fs::read_dir(node.state_dir()).unwrap().map(|file| file.unwrap().file_name());
    assert_eq!(files.collect::<Vec<_>>(), ["notes"]);
    let after = cluster.node();
    assert_eq!(
        json!([after["metadata"]["labels"][label], after["spec"]["unschedulable"]]),
        json!(["true", true])
    );
    assert!(!after["metadata"].to_string().contains("chipmedic"), "{after}");
}
