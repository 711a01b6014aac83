//! Where the kubelet's sockets are.

use std::path::PathBuf;

use chipmedic_agent::environment::Variable;

pub fn device_plugin_dir() -> PathBuf {
    Variable::DevicePluginDir.get().map_or_else(|| "/var/lib/kubelet/device-plugins".into(), PathBuf::from)
}

pub fn pod_resources_socket() -> PathBuf {
    Variable::PodResourcesSocket
        .get()
        .map_or_else(|| "/var/lib/kubelet/pod-resources/kubelet.sock".into(), PathBuf::from)
}

pub fn has_kubelet() -> bool {
    device_plugin_dir().join("kubelet.sock").exists() || pod_resources_socket().exists()
}
