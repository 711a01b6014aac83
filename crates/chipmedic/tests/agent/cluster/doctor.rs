//! `doctor` under each mode's rights.

use std::process::Command;

use serde_json::json;

use super::testbed::{Cluster, run::GPU};
use crate::{
    checkups::Diagnosis,
    support::{Node, becomes, chipmedic},
};

fn doctor(cluster: &Cluster, node: &Node, mode: &str, config: &str, rights_of: &str) -> Command {
    let (run, mut doctor) = (cluster.run_command(node, mode, config), chipmedic());
    doctor.envs(run.get_envs().filter_map(|(key, value)| Some((key, value?))));
    doctor.args(["doctor", "--mode", mode, "--config"]).arg(node.path("config.toml"));
    doctor.env("CHIPMEDIC_SIM", node.dir()).env("KUBECONFIG", cluster.kubeconfig_for(rights_of));
    doctor
}

#[test]
#[ignore = "needs the test bed"]
fn cluster_doctor_names_the_missing_rights_a_wrong_node_name_and_a_rival_plugin() {
    let (cluster, node) = (Cluster::up(), Node::new("--node h100"));
    let diagnose =
        |mode, config, rights_of| Diagnosis::of(&mut doctor(&cluster, &node, mode, config, rights_of));
    let failures = |mode, config, rights_of| diagnose(mode, config, rights_of).failed().join(" ");
    for mode in ["observe", "protect", "recover"] {
        becomes(|| failures(mode, "", mode), "");
    }
    diagnose("protect", "", "observe")
        .has("fail", "rbac", "it may not patch nodes")
        .has("ok", "fence", "taint");
    let missing = "it may not create, list, update leases in kube-system; create pods/eviction";
    diagnose("recover", "", "protect").has("fail", "rbac", missing).has("ok", "kubelet", "answers");
    Diagnosis::of(doctor(&cluster, &node, "observe", "", "observe").env("NODE_NAME", "other")).has(
        "fail",
        "api",
        "set NODE_NAME",
    );
    assert_eq!(cluster.kubectl("-n kube-system get leases -l chipmedic/brake -o name"), "");
    assert!(cluster.condition("AcceleratorFaulty").is_null());

    // As under the chart, which makes the Leases itself.
    let narrower = json!([{"op": "replace", "path": "/rules/0/verbs", "value": ["list", "update"]}]);
    cluster.kubectl(&format!("-n kube-system patch role recover --type json -p {narrower}"));
    becomes(|| failures("recover", "", "recover"), "rbac");
    for name in ["chipmedic-brake", "chipmedic-slot-0", "chipmedic-slot-1"] {
        let metadata =
            json!({"name": name, "namespace": "kube-system", "labels": {"chipmedic/brake": "true"}});
        cluster
            .apply(&json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata}));
    }
    becomes(|| failures("recover", "", "recover"), "");

    let plugin = "[kubernetes]\ngpu_plugin = 'env'";
    let other_node = Node::new("--node h100");
    let _rival = cluster.run(&other_node, "protect", plugin);
    cluster.wait_for_allocatable(GPU, 8);
    diagnose("protect", plugin, "protect").has("fail", "plugin", "serves nvidia-gpu.sock");
    let own_view = || Diagnosis::of(&mut doctor(&cluster, &other_node, "protect", plugin, "protect"));
    own_view().has("ok", "plugin", "no rival");
    let mut pod = Cluster::gpu_pod_object("nvidias", GPU, 0);
    pod["spec"]["containers"][0]["name"] = "nvidia-device-plugin".into();
    cluster.apply(&pod);
    becomes(|| own_view().failed().join(" "), "plugin");
    own_view().has("fail", "plugin", "pod default/nvidias");
}
