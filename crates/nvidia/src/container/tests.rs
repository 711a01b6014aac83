//! Nodes as their container runtimes and NVIDIA's toolkit leave them.

use chipmedic_core::DeviceId;
use chipmedic_fuzz as fuzz;

use super::*;

type Files<'a> = &'a [(&'a str, &'a str)];

const CONTAINERD: &str = "/etc/containerd/config.toml";
const NVIDIA_AS_DEFAULT: &str = r#"
[plugins."io.containerd.grpc.v1.cri".containerd]
default_runtime_name = "nvidia"
runtimes.nvidia.options.BinaryName = "/opt/toolkit/nvidia-container-runtime"
"#;
const BY_INDEX: &str = r#"---
cdiVersion: 0.5.0
kind: nvidia.com/gpu
devices:
  - name: 0
    containerEdits: {deviceNodes: [{path: /dev/nvidia0}]}
  - name: "1"
    containerEdits: {deviceNodes: [{path: /dev/nvidia3}]}
  - name: all
    containerEdits: {deviceNodes: [{path: /dev/nvidia0}, {path: /dev/nvidia3}]}
containerEdits:
  mounts:
    - {hostPath: /usr/lib64/libcuda.so.580.1, containerPath: /usr/lib64/libcuda.so.580.1}
"#;

/// What names the GPU `GPU-a`, whose node is `/dev/nvidia3`, to the runtime.
fn name(files: Files, injection: Injection) -> Result<String, String> {
    let usual = [
        "/dev/nvidia0",
        "/dev/nvidia3",
        "/usr/lib64/libcuda.so.580.1",
        "/opt/toolkit/nvidia-container-runtime",
    ];
    let (node, _root) =
        NodeFiles::with(&[&usual.map(|it| (it, "")), files, &[("/var/run", "->/run")]].concat());
    let gpu =
        Offer { id: DeviceId::new("GPU-a"), minor: Some(3), numa_node: None, obstacle: None, slices: None };
    let mut edits = edits_on(&node, None, &[gpu], injection)?.remove(0)?;
    Ok(edits.cdi_devices.pop().unwrap_or_else(|| edits.variables.remove(0).1))
}

#[track_caller]
fn assert_refused(files: Files, injection: Injection, words: &str) {
    let reason = name(files, injection).unwrap_err();
    assert!(reason.contains(words), "{reason}");
}

fn by_uuid(kind: &str, minor: u32) -> String {
    let edits = serde_json::json!({"deviceNodes": [{"path": format!("/dev/nvidia{minor}")}]});
    let devices = serde_json::json!([{"name": "GPU-a", "containerEdits": edits}]);
    format!("{:#}", serde_json::json!({"cdiVersion": "0.5.0", "kind": kind, "devices": devices}))
}

#[test]
fn a_gpu_is_named_as_a_cdi_specification_has_it() {
    let (right, wrong) = (by_uuid(KIND, 3), by_uuid(KIND, 0));
    let named = |files: Files| name(files, Injection::Cdi).unwrap();
    assert_eq!(named(&[("/etc/cdi/a.yaml", BY_INDEX)]), "nvidia.com/gpu=1");
    assert_eq!(named(&[("/etc/cdi/a.yaml", BY_INDEX), ("/etc/cdi/b.json", &right)]), "nvidia.com/gpu=GPU-a");
    assert_eq!(named(&[("/etc/cdi/a.json", &wrong), ("/run/cdi/a.json", &right)]), "nvidia.com/gpu=GPU-a");
    assert_eq!(named(&[("/etc/cdi/a.json", "{"), ("/etc/cdi/b.json", &right)]), "nvidia.com/gpu=GPU-a");
}

#[test]
fn a_gpu_that_cdi_would_not_give_is_refused_with_the_cause() {
    let (right, wrong) = (by_uuid(KIND, 3), by_uuid(KIND, 0));
    let (plugins, toolkits) =
        (by_uuid("k8s.device-plugin.nvidia.com/gpu", 3), by_uuid("management.nvidia.com/gpu", 3));
    let (upgraded, renumbered) =
        (BY_INDEX.replace("580.1", "570.1"), BY_INDEX.replace("a3}]}\n  -", "a0}]}\n  -"));
    let off = "[plugins.'io.containerd.grpc.v1.cri']\nenable_cdi = false";
    let cases: [(Files, &str); 9] = [
        (&[], "no CDI specification in /etc/cdi or /var/run/cdi has it as nvidia.com/gpu"),
        (
            &[("/run/cdi/a.json", &plugins), ("/run/cdi/b.json", &toolkits)],
            "only k8s.device-plugin.nvidia.com/gpu, management.nvidia.com/gpu",
        ),
        (&[("/etc/cdi/a.yml", BY_INDEX)], "no CDI specification"),
        (&[("/etc/cdi/a.yaml", &renumbered)], "no CDI specification"),
        (&[("/etc/cdi/a.yaml", &upgraded)], "needs /usr/lib64/libcuda.so.570.1"),
        (&[("/etc/cdi/a.json", &wrong)], "another GPU's device node"),
        (&[("/etc/cdi/a.json", &right), ("/etc/cdi/b.json", &right)], "define the same CDI device"),
        (&[("/etc/cdi/a.json", &right[..40])], "cannot read /etc/cdi/a.json"),
        (&[("/etc/cdi/a.json", &right), (CONTAINERD, off)], "enable_cdi"),
    ];
    cases.into_iter().for_each(|(files, words)| assert_refused(files, Injection::Cdi, words));
}

#[test]
fn a_device_number_from_before_the_driver_was_loaded_again_is_refused() {
    let gpu =
        Offer { id: DeviceId::new("GPU-a"), minor: None, numa_node: None, obstacle: None, slices: None };
    let name = |major: u32| {
        let text =
            by_uuid(KIND, 3).replace("\"/dev/nvidia3\"", &format!("\"/dev/null\", \"major\": {major}"));
        let ((_, folder), node) = (NodeFiles::with(&[("a.json", &text)]), NodeFiles::at("/"));
        Registry::read(&node, KIND.into(), vec![folder.path().into()]).name_of(&gpu, &node).map(String::from)
    };
    assert_eq!(name(1).unwrap(), "GPU-a");
    assert!(name(235).unwrap_err().contains("major number 235, but it has 1"));
}

#[test]
fn the_variable_counts_only_where_nvidias_runtime_would_act_on_it() {
    let imports = (CONTAINERD, "imports = ['conf.d/*.toml', 'config.toml']");
    let version_3 = NVIDIA_AS_DEFAULT.replace("grpc.v1.cri", "cri.v1.runtime");
    let k3s = [
        ("/run/k3s/containerd/containerd.sock", ""),
        ("/var/lib/rancher/k3s/agent/etc/containerd/config.toml", ""),
    ];
    let (crio, docker) = (("/run/crio/crio.sock", ""), ("/run/cri-dockerd.sock", ""));
    let of_crio =
        "[crio.runtime]\ndefault_runtime = 'n'\nruntimes.n.runtime_path = 'nvidia-container-runtime'";
    let of_docker = r#"{"default-runtime": "n", "runtimes": {"n": {"path": "nvidia-container-runtime"}}}"#;
    let acting: [Files; 5] = [
        &[(CONTAINERD, NVIDIA_AS_DEFAULT)],
        &[imports, ("/etc/containerd/conf.d/99-nvidia.toml", &version_3)],
        &[crio, ("/etc/crio/crio.conf.d/99-nvidia.conf", of_crio)],
        &[crio, ("/run/containers/oci/hooks.d/oci-nvidia-hook.json", "")],
        &[docker, ("/etc/docker/daemon.json", of_docker)],
    ];
    for files in acting {
        assert_eq!(name(files, Injection::Variable).as_deref(), Ok("GPU-a"), "{files:?}");
    }

    let (default, beside) =
        ((CONTAINERD, NVIDIA_AS_DEFAULT), "/opt/toolkit/.config/nvidia-container-runtime/config.toml");
    let (operators, removed) =
        (NVIDIA_AS_DEFAULT.replace("= \"nvidia\"", "= \"runc\""), NVIDIA_AS_DEFAULT.replace("/opt", "/usr"));
    let deaf = "accept-nvidia-visible-devices-envvar-when-unprivileged = false";
    let by_cdi =
        "[nvidia-container-runtime]\nmode = 'cdi'\nmodes.cdi.default-kind = 'management.nvidia.com/gpu'";
    let cases: [(Files, &str); 9] = [
        (&[], "not the default in /etc/containerd/config.toml"),
        (&[(CONTAINERD, &operators)], "not the default"),
        (&[imports, ("/etc/containerd/conf.d/99-nvidia.toml.bak", NVIDIA_AS_DEFAULT)], "not the default"),
        (&[default, k3s[0], k3s[1]], "not the default in /var/lib/rancher/k3s"),
        (&[default, ("/etc/docker/daemon.json", "{}"), docker], "not the default in /etc/docker"),
        (&[(CONTAINERD, &removed)], "/usr/toolkit/nvidia-container-runtime is not there"),
        (&[default, ("/etc/nvidia-container-runtime/config.toml", deaf)], "when-unprivileged` is false"),
        (&[default, (beside, by_cdi)], "has it as management.nvidia.com/gpu"),
        (&[(CONTAINERD, "a = 1\npassword = secret")], "cannot read /etc/containerd/config.toml: line 2"),
    ];
    for (files, words) in cases {
        assert_refused(files, Injection::Variable, words);
        assert!(!name(files, Injection::Variable).unwrap_err().contains("secret"));
    }
}

#[test]
fn fuzz_a_runtimes_file_gives_a_name_or_one_plain_line() {
    for (path, sample, injection) in
        [("/etc/cdi/a.yaml", BY_INDEX, Injection::Cdi), (CONTAINERD, NVIDIA_AS_DEFAULT, Injection::Variable)]
    {
        let (node, _root) = NodeFiles::with(&[(path, "")]);
        let gpus = [Offer {
            id: DeviceId::new("GPU-a"),
            minor: Some(3),
            numa_node: None,
            obstacle: None,
            slices: None,
        }];
        fuzz::mutations(&[sample], |bytes| {
            fs::write(node.locate(path).unwrap(), bytes).unwrap();
            let reason = edits_on(&node, None, &gpus, injection)
                .and_then(|mut it| it.remove(0))
                .err()
                .unwrap_or_default();
            assert!(!reason.contains(char::is_control), "{reason:?}");
        });
    }
}
