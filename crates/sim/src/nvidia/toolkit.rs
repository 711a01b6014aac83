//! The files by which a node shows that NVIDIA's container runtime is its default.

use std::{fs, io, path::Path};

const CONTAINERD: &str = r#"version = 2
[plugins."io.containerd.grpc.v1.cri".containerd]
default_runtime_name = "nvidia"
runtimes.nvidia.options.BinaryName = "nvidia-container-runtime"
"#;

pub fn install(root: &Path) -> io::Result<()> {
    fs::create_dir_all(root.join("etc/containerd"))?;
    fs::write(root.join("etc/containerd/config.toml"), CONTAINERD)
}
