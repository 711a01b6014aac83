//! Soft shares and the slow-node variables, as a container finds them.

use std::fs;

use serde_json::json;

use super::{
    REAL,
    testbed::{Cluster, NPU},
};
use crate::support::{Node, becomes};

const DIE: &str = "5A10C0DE-0020F3B4-1C9E7D52-00000001-A0000001";

/// Starts a pod of the job `serve` on chip 1 that signs the shared file, and returns what it was given.
fn share(cluster: &Cluster, name: &str, cores: u32) -> String {
    let script = format!(
        "echo {name} >>/dev/shm/{DIE}; echo $ASCEND_VISIBLE_DEVICES $PERF_DUMP_PATH \
         $(cat /etc/enpu/vcann-rt/npu_info.config /dev/shm/{DIE}); exec sleep 3600"
    );
    let container = json!({
        "name": "main", "image": "localhost/busybox:testbed", "imagePullPolicy": "Never",
        "command": ["sh", "-c", script], "resources": {"limits": {NPU: cores}},
    });
    let annotations = json!({
        NPU: "Ascend910-1", "predicate-time": "1",
        "huawei.com/scheduler.softShareDev.aicoreQuota": cores.to_string(),
        "huawei.com/scheduler.softShareDev.hbmQuota": "2048",
        "huawei.com/scheduler.softShareDev.policy": "fixed-share",
    });
    cluster.apply(&json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": name, "labels": {"volcano.sh/job-name": "serve"}, "annotations": annotations},
        "spec": {"containers": [container], "hostNetwork": true, "terminationGracePeriodSeconds": 0},
    }));
    cluster.visible_devices(name)
}

#[test]
#[ignore = "needs the test bed"]
fn cluster_pods_share_a_chip_across_a_crash_under_a_role_that_may_watch_no_config_map() {
    let (cluster, node) = (Cluster::up(), Node::new("--node 910b --chips 2"));
    // As in upstream's manifests for the 310 types.
    let narrowed = json!([{"op": "replace", "path": "/rules/3/verbs", "value": ["get", "create", "update"]}]);
    cluster.kubectl(&format!("patch clusterrole plugin --type json -p {narrowed}"));
    let step_time = json!({"config": json!({"data": {"PerfDumpPath": "/dump"}}).to_string()});
    cluster.config_map("kube-system", "steptime-dtpgroup", json!({}), step_time);
    let flags = "compat ascend -volcanoType -shareDevCount=100 -softShareDevConfigDir=/share -enableSlowNode";
    let start = || cluster.agent(&node, &flags.split(' ').collect::<Vec<_>>());
    let given = |slot: u32, cores: u32, signatures: &str| {
        format!(
            "1 /dump physical-npu-id=1 virtual-npu-id={slot} aicore-quota={cores} memory-quota=2048 \
             shm-id={DIE} scheduling-policy=1{signatures}"
        )
    };
    let job = node.dir().join("root/etc/enpu/default.serve");

    let agent = start();
    cluster.wait_for_allocatable(NPU, 200);
    assert_eq!(share(&cluster, "first", 2), given(0, 2, "first"));
    assert_eq!(cluster.annotation("first", REAL), "Ascend910-1");
    cluster.wait_for_list("", "0,1");
    assert_eq!(share(&cluster, "second", 98), given(1, 98, "first second"));
    cluster.wait_for_list("", "0");

    drop(agent);
    cluster.kubectl("delete pod first");
    let _agent = start();
    becomes(|| ["1_0", "1_1"].map(|folder| job.join(folder).exists()), [false, true]);
    cluster.wait_for_list("", "0,1");

    cluster.set_separated("Ascend910-1");
    cluster.wait_for_list("-Unhealthy", "1");
    cluster.wait_for_allocatable(NPU, 100);
    cluster.kubectl("delete pod second");
    becomes(|| job.exists(), false);
    assert_eq!(fs::read_to_string(node.dir().join("root/share/1").join(DIE)).unwrap(), "first\nsecond\n");
}
