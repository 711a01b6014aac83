//! The relay's life under the chart: from a plugin that knows nothing of it to an uninstall.

use serde_json::json;

use super::{
    super::testbed::{
        Cluster,
        run::{GPU, reset_gpus, uuid},
    },
    release::Release,
};
use crate::support::{Node, becomes, nvidia_plugin};

const PLUGIN: &str = "nvidia.com/gpu.deploy.device-plugin";

#[test]
#[ignore = "needs the test bed"]
fn cluster_the_relay_withdraws_one_gpu_and_costs_no_pod_at_an_upgrade_or_an_uninstall() {
    let (cluster, node) = (
        Cluster::up_with(&[], &[("TESTBED_KUBELET_ARGS", "--node-status-update-frequency=4s")]),
        Node::new("--node h100"),
    );
    cluster.kubectl(&format!("label node testbed nvidia.com/gpu.present=true {PLUGIN}=true"));
    let release = Release::install(&cluster, &node, "nvidia");
    release.upgrade(json!({"mode": "recover", "config": {"kubernetes": {"gpu_plugin": "relay"}}}));

    // Until the plugin registers with us, it may be handing out GPUs by itself.
    release.ask("isolate gpu0 --reason suspect");
    becomes(|| cluster.taints(), ["chipmedic/unhealthy"]);
    let plugin = nvidia_plugin::start(&node, cluster.plugin_dir(), 2);
    cluster.wait_for_allocatable(GPU, 14);
    becomes(|| cluster.taints(), [""; 0]);

    // The stand-in prefers both replicas of one GPU, and then those of the next.
    let given: Vec<String> = ["a", "b", "c"].iter().flat_map(|pod| cluster.gpu_pods(GPU, &[pod])).collect();
    assert!(given[0] == given[1] && given[1] != given[2], "{given:?}");
    let gpu = format!("gpu{}", (0..8).find(|gpu| uuid(&node, *gpu) == given[0]).unwrap());
    node.sim(&format!("fault {gpu} xid:119"));
    becomes(|| reset_gpus(&node), [gpu]);
    assert_eq!(cluster.undisturbed_pods(), ["c"]);

    // Pods arrive all through an upgrade at the end of that repair, and through one with nothing withdrawn.
    let mut pods = vec!["c".to_owned()];
    for round in ["withdrawn", "sound"] {
        let agent = release.pod()["metadata"]["name"].take();
        cluster.kubectl(&format!("-n chipmedic delete pod {} --wait=false", agent.as_str().unwrap()));
        for number in 0..6 {
            pods.push(format!("{round}-{number}"));
            cluster.apply(&Cluster::gpu_pod_object(&pods[pods.len() - 1], GPU, 1));
            node.pass(2);
        }
        pods.sort();
        becomes(|| cluster.undisturbed_pods(), pods.clone());
        becomes(|| release.status()["relay"].take(), "up");
        if round == "withdrawn" {
            release.ask("release gpu0");
        }
        cluster.wait_for_allocatable(GPU, 16);
    }
    assert_eq!(plugin.starts(), 1);

    release.ask("isolate gpu0 --reason suspect");
    cluster.wait_for_allocatable(GPU, 14);
    release.uninstall();
    cluster.wait_for_allocatable(GPU, 16);
    drop(plugin);
    let _plugin = nvidia_plugin::start(&node, cluster.plugin_dir(), 3);
    cluster.wait_for_allocatable(GPU, 24);
    cluster.gpu_pods(GPU, &["afterwards"]);
    assert_eq!(cluster.undisturbed_pods().len(), pods.len() + 1);
}
