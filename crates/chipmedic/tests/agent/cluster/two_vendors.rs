//! A node with GPUs and NPUs, each kind behind a fence of its own.

use super::testbed::{
    Cluster, NPU,
    run::{GPU, reset_gpus},
};
use crate::support::{L5, Node, becomes};

fn mixed() -> Node {
    Node::new("--node h100 --no-dcgm --with-npus 910b-infer --speed 5")
}

#[test]
#[ignore = "needs the test bed"]
fn cluster_two_plugins_each_withdraw_and_return_their_own_device() {
    let (cluster, node) = (Cluster::up(), mixed());
    let agent = cluster.run(&node, "recover", "[kubernetes]\ngpu_plugin = 'env'\n[ascend]\nruntime = true");
    [GPU, NPU].into_iter().for_each(|resource| cluster.wait_for_allocatable(resource, 8));
    cluster.apply(&Cluster::gpu_pod_object("job", NPU, 8));
    becomes(|| cluster.undisturbed_pods(), ["job"]);
    node.sim(&format!("fault npu5 {L5}"));
    node.sim("fault gpu2 xid:119");
    becomes(|| reset_gpus(&node), ["gpu2"]);
    agent.wait_until_waiting("npu5", "pod default/job to end");
    assert_eq!(cluster.undisturbed_pods(), ["job"]);

    cluster.kubectl("delete pod job");
    becomes(|| reset_gpus(&node), ["gpu2", "npu5"]);
    [GPU, NPU].into_iter().for_each(|resource| cluster.wait_for_allocatable(resource, 8));
    becomes(|| cluster.taints(), [""; 0]);
}

#[test]
#[ignore = "needs the test bed"]
fn cluster_the_taint_for_gpus_is_not_set_for_an_npu() {
    let (cluster, node) = (Cluster::up(), mixed());
    let agent = cluster.run(&node, "recover", "[ascend]\nruntime = true");
    cluster.wait_for_allocatable(NPU, 8);
    node.sim("busy npu5 1");
    node.sim(&format!("fault npu5 {L5}"));
    agent.wait_until_waiting("npu5", "process");
    cluster.wait_for_allocatable(NPU, 7);
    becomes(|| cluster.taints(), [""; 0]);

    node.sim("fault gpu2 xid:119");
    becomes(|| reset_gpus(&node), ["gpu2"]);
    node.sim("busy npu5 0");
    becomes(|| reset_gpus(&node), ["gpu2", "npu5"]);
    becomes(|| cluster.taints(), [""; 0]);
}

#[test]
#[ignore = "needs the test bed"]
fn cluster_a_gpus_reset_does_not_wait_for_mindclusters_config_map() {
    // The mode's own rights do not let it write that.
    let (cluster, node) = (Cluster::up(), mixed());
    let agent = cluster.run(&node, "recover", "[kubernetes]\ngpu_plugin = 'env'\n[mindcluster]");
    cluster.wait_for_allocatable(GPU, 8);
    agent.ask(&["reset", "gpu3"]);
    becomes(|| reset_gpus(&node), ["gpu3"]);
}
