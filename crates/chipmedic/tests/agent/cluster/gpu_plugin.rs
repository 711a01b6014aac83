//! GPUs that we offer to the kubelet ourselves.

use std::fs;

use chipmedic_kubernetes::fake::PluginClient;
use serde_json::json;

use super::testbed::{
    Cluster,
    run::{GPU, reset_gpus, uuid},
};
use crate::support::{Agent, Node, becomes};

const PODS: [&str; 8] = ["a", "b", "c", "d", "e", "f", "g", "h"];

/// The refusal, if there is one.
fn allocate(cluster: &Cluster, id: &str) -> Option<String> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let plugin =
        runtime.block_on(PluginClient::connect(&cluster.plugin_dir().join("nvidia-gpu.sock"))).unwrap();
    runtime.block_on(plugin.allocate(&[id])).err().map(|refusal| refusal.to_string())
}

#[test]
#[ignore = "needs the test bed"]
fn cluster_xid_119_evicts_one_pod_of_eight_and_resets_one_gpu_unless_a_budget_forbids_it() {
    let (cluster, node) = (Cluster::up(), Node::new("--node h100"));
    let agent = cluster.run(&node, "recover", "[kubernetes]\ngpu_plugin = 'env'");
    cluster.wait_for_allocatable(GPU, 8);
    let given = cluster.gpu_pods(GPU, &PODS);
    let pod_on = |gpu| PODS[given.iter().position(|it| *it == uuid(&node, gpu)).unwrap()];
    let all_but = |gone: &[&str]| PODS.into_iter().filter(|it| !gone.contains(it)).collect::<Vec<_>>();

    for xid in [13, 31, 43] {
        node.sim(&format!("fault gpu1 xid:{xid}"));
    }
    becomes(|| cluster.reasons(pod_on(1)), ["Error"; 3]);
    cluster.wait_for_description(&format!("pod {}", pod_on(1)), &["Warning", "xid:31", "does not own"]);
    agent.wait_for_steps(&[]);

    node.sim("fault gpu3 xid:119");
    agent.wait_for_steps(&["recovering", "evicting", "reset", "recovered"]);
    assert_eq!(reset_gpus(&node), ["gpu3"]);
    assert_eq!(cluster.undisturbed_pods(), all_but(&[pod_on(3)]));
    becomes(|| cluster.reasons(pod_on(3)), ["Fault", "Eviction"]);
    cluster.wait_for_description("node testbed", &["Normal", "AcceleratorRepaired", "gpu3"]);
    cluster.wait_for_allocatable(GPU, 8);

    // A second job that makes the same mistake is told too.
    node.sim("fault gpu3 xid:31");
    becomes(|| cluster.reasons("testbed").iter().filter(|it| *it == "Error").count(), 4);
    assert_eq!(cluster.gpu_pods(GPU, &["z"]), [uuid(&node, 3)]);
    node.sim("fault gpu3 xid:31");
    becomes(|| cluster.reasons("z"), ["Error"]);
    cluster.kubectl("delete pod z");

    cluster.protect(pod_on(5));
    node.sim("fault gpu5 xid:119");
    let budget = format!("The disruption budget {} needs 1 healthy pods", pod_on(5));
    agent.wait_until_waiting("gpu5", &budget);
    cluster.wait_for_description("node testbed", &["AcceleratorRepairing", "True", "gpu5", &budget]);
    cluster.wait_for_allocatable(GPU, 7);
    assert!(allocate(&cluster, &uuid(&node, 5)).unwrap().contains("gpu5 is recovering"));
    assert_eq!((cluster.undisturbed_pods().len(), reset_gpus(&node).len()), (7, 1));
    becomes(|| cluster.taints(), [""; 0]);

    cluster.kubectl(&format!("delete pdb {}", pod_on(5)));
    becomes(|| reset_gpus(&node), ["gpu3", "gpu5"]);
    cluster.wait_for_allocatable(GPU, 8);
    assert_eq!(cluster.undisturbed_pods(), all_but(&[pod_on(3), pod_on(5)]));
    assert_eq!(cluster.reasons(pod_on(0)), [""; 0]);
    assert!(!agent.log().contains("forbidden"));
}

#[test]
#[ignore = "needs the test bed"]
fn cluster_with_only_a_kubelet_gpus_are_given_by_cdi_and_reset_once_their_pod_has_ended() {
    let (cluster, node) = (Cluster::up(), Node::new("--node h100 --speed 5"));
    let specify = |kind: &str| {
        let edits = |gpu| json!({"env": [format!("FROM_CDI=gpu{gpu}")]});
        let devices: Vec<_> =
            (0..8).map(|gpu| json!({"name": uuid(&node, gpu), "containerEdits": edits(gpu)})).collect();
        let spec = json!({"cdiVersion": "0.5.0", "kind": kind, "devices": devices});
        fs::write(cluster.cdi_dir().join("nvidia.json"), spec.to_string()).unwrap();
    };
    specify("k8s.device-plugin.nvidia.com/gpu");
    // A driver container has the device nodes, and the node's own /dev has none.
    cluster.on_node(
        "mkdir -p /run/nvidia/driver/dev /run/nvidia/driver/lib64; cd /run/nvidia/driver; echo >lib64/libnvidia-ml.so.1
         for name in 0 1 2 3 4 5 6 7 ctl -uvm; do mknod dev/nvidia$name c 1 3; done",
    );
    node.sim("mig gpu7 2");
    let start = || {
        let mut command = cluster.run_command(&node, "recover", "[kubernetes]\ngpu_plugin = 'cdi'");
        Agent::spawn(command.env("CHIPMEDIC_HOST_ROOT", cluster.node_root()), &node)
    };
    let agent = start();
    becomes(|| cluster.node()["status"]["capacity"][GPU].take(), "7");
    cluster.wait_for_allocatable(GPU, 0);
    assert!(allocate(&cluster, &uuid(&node, 0)).unwrap().contains("only k8s.device-plugin.nvidia.com/gpu"));
    becomes(|| agent.log().contains("gpu5, gpu6: no CDI specification"), true);
    specify(GPU);
    cluster.wait_for_allocatable(GPU, 7);
    // A runtime that is running does not notice a slip in its file.
    cluster.on_node(
        "mkdir -p /run/k3s/containerd /var/lib/rancher/k3s/agent/etc/containerd; : >/run/k3s/containerd/containerd.sock
         echo '[broken' >/var/lib/rancher/k3s/agent/etc/containerd/config.toml",
    );
    becomes(|| agent.log().contains("containerd/config.toml: line 1"), true);
    let given = cluster.gpu_pods(GPU, &["job"]).remove(0);
    let gpu = given.strip_prefix("void ").unwrap();
    // The simulator swaps the minor numbers of neighbours.
    let own_node = format!("nvidia{}", gpu[3..].parse::<u32>().unwrap() ^ 1);
    let nodes = cluster.kubectl("exec job -- ls /dev");
    assert_eq!(
        nodes.lines().filter(|it| it.contains("nvidia")).collect::<Vec<_>>(),
        ["nvidia-uvm", &own_node, "nvidiactl"]
    );
    cluster.on_node("rm /run/k3s/containerd/containerd.sock");

    node.sim(&format!("fault {gpu} xid:119"));
    agent.wait_until_waiting(gpu, "pod default/job to end");
    let by_name = json!({"kind": "pod", "namespace": "default", "name": "job", "uid": "", "owner": null});
    becomes(|| agent.workloads(gpu), json!([by_name]));
    drop(agent);
    let agent = start();
    agent.wait_until_waiting(gpu, "pod default/job to end");
    cluster.wait_for_allocatable(GPU, 6);
    assert_eq!((cluster.undisturbed_pods(), reset_gpus(&node).len()), (vec!["job".to_owned()], 0));
    cluster.kubectl("delete pod job");
    becomes(|| reset_gpus(&node), [gpu]);
    cluster.wait_for_allocatable(GPU, 7);

    node.sim("fault nvswitch1 sxid:24007");
    cluster.wait_for_allocatable(GPU, 0);
    assert!(allocate(&cluster, &uuid(&node, 0)).unwrap().contains("nvswitch1 is faulty"));
}
