//! Whole GPUs and MIG instances through the relay, on the real kubelet.

use super::testbed::{
    Cluster,
    run::{GPU, reset_gpus},
};
use crate::support::{
    Node, becomes,
    nvidia_plugin::{self, RELAY},
};

const MIG: &str = "nvidia.com/mig-1g.10gb";

#[test]
#[ignore = "needs the test bed"]
fn cluster_a_faulty_instance_goes_alone_until_its_gpu_is_repaired_and_all_come_back_under_new_uuids() {
    let (cluster, node) = (Cluster::up(), Node::new("--node h100 --no-dcgm"));
    node.sim("mig gpu2 1g.10gb,1g.10gb,1g.10gb --quirks new-uuids");
    let agent = cluster.run(&node, "recover", RELAY);
    agent.wait_until_seeing();
    let _plugin = nvidia_plugin::start(&node, cluster.plugin_dir(), 1);
    cluster.wait_for_allocatable(MIG, 3);
    cluster.gpu_pods(GPU, &["whole"]);
    cluster.gpu_pods(MIG, &["neighbour"]);
    let ask = |policy: &str| {
        cluster.kubectl(&format!("annotate pod neighbour --overwrite chipmedic/eviction={policy}"))
    };
    ask("never");

    node.sim("fault gpu2/0 xid:109");
    agent.wait_until_waiting("gpu2", "the eviction policy protects");
    cluster.wait_for_allocatable(MIG, 2);
    // Each newcomer would be owed a notice of its own.
    ask("1h");
    cluster.wait_for_allocatable(MIG, 0);

    ask("at-once");
    becomes(|| reset_gpus(&node), ["gpu2"]);
    becomes(|| agent.log().contains("restarting the device plugin"), true);
    cluster.wait_for_allocatable(MIG, 3);
    cluster.wait_for_allocatable(GPU, 7);
    let given = cluster.gpu_pods(MIG, &["next"]).remove(0);
    assert!(node.sim("mig gpu2").contains(&given), "{given}");
    becomes(|| cluster.undisturbed_pods(), ["next", "whole"]);
}
