//! The chart on a node that is laid out as the GPU Operator, GKE and EKS do it. The agent loads the driver itself.

use std::{fs, path::Path, process::Command};

use serde_json::{Value, json};

use super::{
    super::{
        stand_in::StandIn,
        testbed::{Cluster, images::REPOSITORY, run::GPU},
    },
    account::{NO_RIGHT, OWN_NODE},
    release::Release,
};
use crate::support::{BINARY, Node, becomes, eventually};

/// GKE's rule, by which a system priority class needs a quota.
const ADMISSION: &str = r#"
apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
  - name: ResourceQuota
    configuration:
      apiVersion: apiserver.config.k8s.io/v1
      kind: ResourceQuotaConfiguration
      limitedResources:
        - resource: pods
          matchScopes: [{scopeName: PriorityClass, operator: In, values: [system-node-critical]}]
"#;

/// Puts a driver of this version into two folders of the node, beside a libc that would end any program.
fn install_driver(cluster: &Cluster, node: &Node, version: &str, libraries: &str, programs: &str) {
    let (source, simulator) =
        (node.write("driver.c", include_str!("driver.c")), node.dir().join("simulator.so"));
    if !simulator.exists() {
        fs::copy(Path::new(BINARY).with_file_name("deps/libchipmedic_sim.so"), &simulator).unwrap();
    }
    let (library, program) = (node.path("nvml.so"), node.path("nvidia-smi"));
    let compile = |output: &Path, flags: &[&str]| {
        assert!(
            Command::new("cc").arg(&source).arg("-o").arg(output).args(flags).status().unwrap().success()
        );
    };
    let (dir, version_flag) = (format!("-DNODE={:?}", node.dir()), format!("-DVERSION={version:?}"));
    compile(
        &library,
        &["-shared", "-fPIC", &dir, &version_flag, "-Wl,--no-as-needed", simulator.to_str().unwrap()],
    );
    compile(&program, &[]);
    cluster.on_node(&format!(
        "mkdir -p {libraries} {programs}; cp {} {programs}; cd {libraries}; echo foreign >libc.so.6
         cp {} libnvidia-ml.so.{version}; ln -s libnvidia-ml.so.{version} libnvidia-ml.so.1",
        program.display(),
        library.display()
    ));
}

/// The node shares these folders with the machine, which must stay as it is.
fn make_private(cluster: &Cluster, folder: &str) {
    let layer = format!("/var/lib/layers{folder}");
    cluster.on_node(&format!(
        "mkdir -p {layer}/upper {layer}/work
         mount -t overlay -o lowerdir={folder},upperdir={layer}/upper,workdir={layer}/work overlay {folder}"
    ));
}

/// As a driver container does when it has finished, with device nodes in its own `/dev`.
fn mount_driver_container(cluster: &Cluster, node: &Node, version: &str, minor: u32) {
    let root = format!("/var/lib/driver-{version}");
    install_driver(cluster, node, version, &format!("{root}/usr/lib64"), &format!("{root}/usr/bin"));
    cluster.on_node(&format!(
        "mkdir -p {root}/dev /run/nvidia/driver; mknod {root}/dev/nvidiactl c 1 3; mknod {root}/dev/nvidia-uvm c 1 {minor}
         mount --rbind {root} /run/nvidia/driver"
    ));
}

fn is_ready(release: &Release) -> bool {
    release.pod()["status"]["containerStatuses"][0]["ready"] == true
}

#[track_caller]
fn wait_for_driver(release: &Release, version: &str) {
    becomes(|| is_ready(release), true);
    assert_eq!(release.status()["devices"].as_array().unwrap().len(), 8);
    assert_eq!(release.exec("nvidia-smi").trim(), version);
}

/// Takes the label of one platform off, and waits for its agent to go.
fn relabel(cluster: &Cluster, old: &str, new: &str) {
    cluster.kubectl(&format!("label node testbed {old}-"));
    becomes(|| cluster.kubectl("-n chipmedic get pods -o name"), "");
    cluster.kubectl(&format!("label node testbed {new}"));
}

#[test]
#[ignore = "needs the test bed"]
fn cluster_one_install_finds_the_driver_under_the_operator_on_gke_and_on_eks_and_a_pool_has_its_own_mode() {
    let node = Node::new("--node h100");
    let flag =
        format!("--admission-control-config-file={}", node.write("admission.yaml", ADMISSION).display());
    let cluster = Cluster::up_with(
        &[],
        &[("TESTBED_APISERVER_ARGS", &flag), ("TESTBED_KUBELET_ARGS", "--node-status-update-frequency=1s")],
    );
    cluster.load_image(&[""]);
    // All but the first stand for the hardware: this machine's bus has no GPU, and its kernel's log is not ours.
    let values = json!({
        "image": {"repository": REPOSITORY},
        "config": {"nvml": {"enabled": true}, "kernel_log": {"enabled": false}},
        "extraVolumes": [{"name": "sim", "hostPath": {"path": node.dir()}}],
        "extraVolumeMounts": [{"name": "sim", "mountPath": node.dir()}],
    });
    let mut release = Release::install_with(&cluster, &node, "nvidia", &values);

    cluster.kubectl("label node testbed nvidia.com/gpu.present=true");
    becomes(|| release.ask("status").contains("the node has no driver in /run/nvidia/driver"), true);
    let is_refused = || cluster.kubectl("-n chipmedic get events").contains("Readiness probe failed");
    becomes(is_refused, true);
    assert!(!is_ready(&release));
    mount_driver_container(&cluster, &node, "570.1", 5);
    wait_for_driver(&release, "570.1");
    let variables = release.pod()["spec"]["containers"][0]["env"].take();
    assert!(
        variables.as_array().unwrap().contains(&json!({"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}))
    );

    // The driver manager unmounts lazily, and a folder that is still mounted somewhere could not be removed.
    cluster.on_node("umount --lazy /run/nvidia/driver; rmdir /run/nvidia/driver");
    assert!(!release.exec("busybox cat /proc/mounts").contains("/run/nvidia/driver"));
    mount_driver_container(&cluster, &node, "580.2", 7);
    assert!(release.ask("doctor").contains("libnvidia-ml.so.580.2"));
    assert_eq!(release.exec("busybox stat -c %t:%T /dev/nvidia-uvm").trim(), "1:7");
    wait_for_driver(&release, "580.2");
    assert_eq!(release.pod()["status"]["containerStatuses"][0]["restartCount"], 0);

    cluster.on_node("umount --lazy /run/nvidia/driver");
    make_private(&cluster, "/home");
    let gkes = "/home/kubernetes/bin/nvidia";
    install_driver(&cluster, &node, "550.3", &format!("{gkes}/lib64"), &format!("{gkes}/bin"));
    relabel(&cluster, "nvidia.com/gpu.present", "cloud.google.com/gke-accelerator=nvidia-h100-80gb");
    wait_for_driver(&release, "550.3");
    // The simulator gives gpu2 the minor number 3.
    let _plugin = StandIn::start(&cluster, &[(GPU, vec!["nvidia3/vgpu0".to_owned()])]);
    cluster.gpu_pods(GPU, &["job"]);
    node.sim("fault gpu2 xid:48");
    becomes(|| cluster.reasons("job").contains(&"Fault".to_owned()), true);

    cluster.on_node(&format!("rm -r {gkes}"));
    ["/usr/lib64", "/usr/bin"].into_iter().for_each(|folder| make_private(&cluster, folder));
    install_driver(&cluster, &node, "535.4", "/usr/lib64", "/usr/bin");
    relabel(&cluster, "cloud.google.com/gke-accelerator", "node.kubernetes.io/instance-type=p5.48xlarge");
    wait_for_driver(&release, "535.4");

    a_wrong_configuration_changes_nothing(&cluster, &release);
    a_node_has_the_agent_and_the_rights_of_its_first_pool(&cluster, &mut release);
}

fn a_wrong_configuration_changes_nothing(cluster: &Cluster, release: &Release) {
    let deployed = || {
        let objects =
            cluster.kubectl("-n chipmedic get daemonsets,configmaps -o jsonpath={..data}{..generation}");
        (objects, release.pod()["metadata"]["uid"].take())
    };
    let before = deployed();
    let error = release.refused_upgrade(&json!({"config": {"recovery": {"atempts": 2}}}));
    assert!(error.contains("atempts"), "{error}");
    cluster.kubectl("-n chipmedic delete jobs --all --cascade=foreground");
    assert_eq!(deployed(), before);
}

fn a_node_has_the_agent_and_the_rights_of_its_first_pool(cluster: &Cluster, release: &mut Release) {
    let taint = || json!({"spec": {"taints": [{"key": "chipmedic/unhealthy", "effect": "NoSchedule"}]}});
    let pool = |name: &str, label: &str, mode: &str| json!({"name": name, "label": label, "values": ["a"], "mode": mode});
    cluster.kubectl("label node testbed team=a zone=a");
    release.upgrade(
        json!({"nvidia": {"pools": [pool("team", "team", "protect"), pool("zone", "zone", "recover")]}}),
    );
    let wait_for_agent = |release: &mut Release, component: &'static str| {
        let has = |pod: Value| pod["metadata"]["labels"]["app.kubernetes.io/component"] == component;
        eventually(|| has(release.pod()).then_some(()).ok_or(format!("an agent of {component}")));
        release.component = component;
    };
    wait_for_agent(release, "nvidia-team");
    becomes(|| cluster.taints(), ["chipmedic/unhealthy"]);
    release.account().evict("job", json!({})).is_denied(NO_RIGHT);
    release
        .account()
        .replace("/apis/coordination.k8s.io/v1/namespaces/chipmedic/leases", release.lease("slot-0"))
        .is_denied(NO_RIGHT);

    cluster.kubectl("label node testbed team- zone-");
    wait_for_agent(release, "nvidia");
    becomes(|| cluster.taints(), [""; 0]);
    release.account().patch(OWN_NODE, taint()).is_denied("add it only where it withdraws");
    let may_evict = "auth can-i create pods --subresource eviction --as system:serviceaccount:chipmedic:chipmedic-nvidia-zone";
    assert_eq!(cluster.kubectl(may_evict).trim(), "yes");
}
