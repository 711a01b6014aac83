//! The kubelet's two sockets, and who else offers our devices there.

use std::{fs, io, os::unix::net, path::Path};

use chipmedic_kubernetes::pod_resources;
use tokio::net::UnixStream;

use super::{
    findings::{Findings, Topic},
    state::can_write_in,
};
use crate::{
    agent::{Spec, cluster::GpuFence},
    cli::environment,
    config::Mode,
    control::with_socket_path,
};

/// How the vendors' plugins begin the names of their sockets.
const OF_GPUS: &[&str] = &["nvidia"];
const OF_NPUS: &[&str] = &["Ascend", "npu"];

pub fn offers_gpus(spec: &Spec) -> bool {
    spec.surroundings.cluster.as_ref().is_some_and(|it| matches!(it.gpu_fence, Some(GpuFence::Plugin(_))))
}

pub async fn examine(spec: &Spec, findings: &mut Findings) {
    if spec.surroundings.cluster.is_some() || spec.mindcluster.is_some() {
        holders(spec, findings).await;
    }
    if spec.mindcluster.is_some() {
        plugin(spec, OF_NPUS, findings).await;
    } else if offers_gpus(spec) {
        plugin(spec, OF_GPUS, findings).await;
    }
}

async fn holders(spec: &Spec, findings: &mut Findings) {
    let socket = environment::pod_resources_socket();
    let Err(cause) = pod_resources::list(&socket).await else {
        return findings.ok(Topic::Kubelet, format!("{} answers", socket.display()));
    };
    let fix = "run as root, mount /var/lib/kubelet/pod-resources, or name the socket in CHIPMEDIC_POD_RESOURCES_SOCKET";
    if spec.mode == Mode::Recover {
        findings.fail(
            Topic::Kubelet,
            format!("who holds a device is unknown, so none is reset: {cause}"),
            fix,
        );
    } else {
        findings.warn(Topic::Kubelet, format!("who holds a device is unknown: {cause}"), fix);
    }
}

async fn plugin(spec: &Spec, prefixes: &[&str], findings: &mut Findings) {
    let dir = environment::device_plugin_dir();
    let registry = dir.join("kubelet.sock");
    if let Err(cause) = UnixStream::connect(&registry).await.and_then(|_| can_write_in(&dir)) {
        let fix = "run as root, mount /var/lib/kubelet/device-plugins writable, or name the folder in \
                   CHIPMEDIC_DEVICE_PLUGIN_DIR; without Kubernetes, set `withdraw` under [hooks]";
        return findings.fail(
            Topic::Plugin,
            format!("cannot register at {}: {cause}", registry.display()),
            fix,
        );
    }
    let agent = agents_pid(&spec.state_dir).ok();
    let names =
        fs::read_dir(&dir).into_iter().flatten().flatten().filter_map(|it| it.file_name().into_string().ok());
    let mut rivals = Vec::new();
    for name in names.filter(|name| prefixes.iter().any(|prefix| name.starts_with(prefix))) {
        // Nothing is asked: a second reader of its device list may take news from the kubelet.
        let server = UnixStream::connect(dir.join(&name)).await.and_then(|it| it.peer_cred());
        if server.is_ok_and(|server| Some(server.pid()) != agent) {
            rivals.push(name);
        }
    }
    rivals.sort();
    if rivals.is_empty() {
        findings.ok(Topic::Plugin, format!("no rival has a socket in {}", dir.display()));
    } else {
        let message = format!("another device plugin serves {} in {}", rivals.join(", "), dir.display());
        let setting = if spec.mindcluster.is_some() {
            "device_plugin = false` under [ascend]"
        } else {
            "gpu_plugin = \"off\"` under [kubernetes]"
        };
        findings.fail(Topic::Plugin, message, &format!("take that plugin off this node, or set `{setting}"));
    }
}

fn agents_pid(state_dir: &Path) -> io::Result<Option<i32>> {
    let stream = with_socket_path(state_dir, net::UnixStream::connect)?;
    stream.set_nonblocking(true)?;
    Ok(UnixStream::from_std(stream)?.peer_cred()?.pid())
}
