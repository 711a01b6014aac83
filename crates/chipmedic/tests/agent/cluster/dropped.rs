//! A GPU that NVIDIA's plugin has dropped for good. As the real one did after Xid 94, the stand-in goes on listing
//! the GPU, and calls one of its replicas unhealthy until it is restarted.

use std::sync::Arc;

use chipmedic_kubernetes::{
    GroupId, KubeletId,
    plugin::{self, Device, Health, Placement, Resource},
};
use serde_json::{Value, json};
use tokio::{runtime::Builder, sync::watch};

use super::{
    stand_in::Echo,
    testbed::{
        Cluster,
        run::{GPU, reset_gpus, uuid},
    },
};
use crate::support::{Node, becomes};

/// Two replicas of each GPU. `dropped` are the GPUs that have lost their last.
fn offer(node: &Node, dropped: &[usize]) -> Vec<Resource> {
    let replica = |number: usize| Device {
        id: KubeletId(format!("{}::{}", uuid(node, number / 2), number % 2)),
        health: if number % 2 == 1 && dropped.contains(&(number / 2)) {
            Health::Unhealthy
        } else {
            Health::Healthy
        },
        group: GroupId(0),
        numa_node: None,
    };
    let (socket, devices) = ("stand-in.sock".to_owned(), (0..16).map(replica).collect());
    vec![Resource { name: GPU.into(), socket, placement: Placement::Kubelet, devices }]
}

#[test]
#[ignore = "needs the test bed"]
fn cluster_a_dropped_gpu_is_reported_and_its_plugin_restarted_once_no_gpu_is_faulty() {
    let (cluster, node) = (Cluster::up(), Node::new("--node h100 --speed 10"));
    let (offers, offered) = watch::channel(offer(&node, &[]));
    let serve = plugin::serve(cluster.plugin_dir().to_owned(), offered, Arc::new(Echo), Arc::default());
    let (runtime, mut ended) =
        (Builder::new_current_thread().enable_all().build().unwrap(), offers.subscribe());
    std::thread::spawn(move || {
        runtime.spawn(serve);
        runtime.block_on(async { while ended.changed().await.is_ok() {} });
    });
    let mut template = Cluster::gpu_pod_object("plugin", GPU, 0);
    template["spec"]["containers"][0]["name"] = "nvidia-device-plugin-ctr".into();
    let spec = json!({"selector": {"matchLabels": {"app": "plugin"}}, "template": {"metadata": template["metadata"], "spec": template["spec"]}});
    cluster.apply(
        &json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "plugin"}, "spec": spec}),
    );
    cluster.wait_for_allocatable(GPU, 16);
    cluster.gpu_pods(GPU, &["job"]);
    becomes(|| cluster.undisturbed_pods().len(), 2);
    let before = cluster.undisturbed_pods();

    let agent = cluster.run(&node, "recover", "");
    agent.wait_until_seeing();
    agent.ask(&["isolate", "gpu2", "--reason", "it is bad"]);
    offers.send_replace(offer(&node, &[1, 2]));
    let message = || agent.status()["node_faults"][0]["message"].clone();
    let expected = "The device plugin offers 14 of its 16 nvidia.com/gpu, and has dropped gpu1 without a fault that bars new work";
    becomes(message, expected);
    becomes(|| cluster.condition("AcceleratorDegraded")["status"].take(), "True");
    assert_eq!(agent.device("gpu1")["schedulable"], true);
    node.pass(90);
    assert_eq!(cluster.undisturbed_pods(), before);

    agent.ask(&["release", "gpu2"]);
    becomes(|| cluster.taints(), ["chipmedic/repairing"]);
    cluster.wait_for_description("node testbed", &["the device plugin, is restarted to offer gpu1"]);
    becomes(|| cluster.undisturbed_pods().iter().any(|pod| !before.contains(pod)), true);
    offers.send_replace(offer(&node, &[]));
    becomes(message, Value::Null);
    assert!(cluster.undisturbed_pods().contains(&"job".to_owned()));
    becomes(|| (cluster.taints(), reset_gpus(&node)), (vec![], vec![]));
}
