//! `doctor` under each mode's rights.

use std::{fs, process::Command};

use serde_json::json;

use super::testbed::{Cluster, run::GPU};
use crate::{
    checkups::Diagnosis,
    support::{Node, becomes, chipmedic},
};

pub fn doctor(cluster: &Cluster, node: &Node, mode: &str, config: &str, rights_of: &str) -> Command {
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
    diagnose("observe", "[kubernetes]\npod_condition = true", "observe").has(
        "fail",
        "rbac",
        "it may not patch pods/status",
    );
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

    let mut operand = Cluster::gpu_pod_object("nvidia-dcgm", GPU, 0);
    cluster.kubectl("label node testbed nvidia.com/gpu.deploy.dcgm=true");
    operand["spec"]["nodeSelector"] = json!({"nvidia.com/gpu.deploy.dcgm": "true"});
    operand["spec"]["tolerations"] = json!([{"key": GPU, "operator": "Exists"}]);
    cluster.apply(&operand);
    becomes(|| failures("recover", "", "recover"), "fence");
    diagnose("protect", "", "protect").has("warn", "fence", "from coming back: nvidia-dcgm");
    let toleration = json!({"key": "chipmedic/unhealthy", "operator": "Exists", "effect": "NoSchedule"});
    let patch = json!([{"op": "add", "path": "/spec/tolerations/-", "value": toleration}]);
    cluster.kubectl(&format!("patch pod nvidia-dcgm --type json -p {patch}"));
    diagnose("recover", "", "recover").has("ok", "fence", "pods tolerate");

    let plugin = "[kubernetes]\ngpu_plugin = 'env'";
    let other_node = Node::new("--node h100");
    let _rival = cluster.run(&other_node, "protect", plugin);
    cluster.wait_for_allocatable(GPU, 8);
    diagnose("protect", plugin, "protect").has("fail", "plugin", "serves nvidia-gpu.sock");
    let own_view = || Diagnosis::of(&mut doctor(&cluster, &other_node, "protect", plugin, "protect"));
    own_view().has("ok", "plugin", "no rival").has("ok", "plugin", "give a container its GPUs");

    let runtimes_file = other_node.dir().join("root/etc/containerd/config.toml");
    let with_nvidia = fs::read_to_string(&runtimes_file).unwrap();
    fs::write(&runtimes_file, with_nvidia.replace("= \"nvidia\"", "= \"runc\"")).unwrap();
    own_view().has("fail", "plugin", "gpu7: NVIDIA's runtime is not the default");
    cluster.wait_for_allocatable(GPU, 0);
    cluster.wait_for_description("node testbed", &["AcceleratorNotOffered", "gpu7", "is not the default"]);
    fs::write(&runtimes_file, with_nvidia).unwrap();
    cluster.wait_for_allocatable(GPU, 8);

    let mut pod = Cluster::gpu_pod_object("nvidias", GPU, 0);
    pod["spec"]["containers"][0]["name"] = "nvidia-device-plugin".into();
    cluster.apply(&pod);
    becomes(|| own_view().failed().join(" "), "plugin");
    own_view().has("fail", "plugin", "pod default/nvidias");
}
