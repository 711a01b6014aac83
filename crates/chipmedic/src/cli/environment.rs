//! What environment variables say about the node, for either vendor.

use std::path::PathBuf;

/// None if it is blank.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

pub fn device_plugin_dir() -> PathBuf {
    variable("CHIPMEDIC_DEVICE_PLUGIN_DIR")
        .map_or_else(|| "/var/lib/kubelet/device-plugins".into(), PathBuf::from)
}

pub fn pod_resources_socket() -> PathBuf {
    variable("CHIPMEDIC_POD_RESOURCES_SOCKET")
        .map_or_else(|| "/var/lib/kubelet/pod-resources/kubelet.sock".into(), PathBuf::from)
}
