//! The kubelet's two sockets, and who else offers our devices there.

use std::{fs, io, os::unix::net, path::Path};

use chipmedic_agent::{
    backend::{Findings, Spec, Topic},
    config::Mode,
    control::with_socket_path,
    files::can_write_in,
};
use tokio::net::UnixStream;

use crate::{environment, pod_resources, relay::Sockets};

/// One device plugin of ours.
pub struct PluginCheck {
    /// How the vendor's own plugin begins the names of its sockets.
    pub rival_sockets: &'static [&'static str],
    /// The setting that turns ours off.
    pub off: &'static str,
}

pub async fn holders(spec: &Spec, findings: &mut Findings) {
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

pub async fn plugin(spec: &Spec, plugin: &PluginCheck, findings: &mut Findings) {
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
    for name in names.filter(|name| plugin.rival_sockets.iter().any(|prefix| name.starts_with(prefix))) {
        // Only connect: a second reader of the plugin's device list may take updates away from the kubelet.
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
        findings.fail(
            Topic::Plugin,
            message,
            &format!("take that plugin off this node, or set `{}", plugin.off),
        );
    }
}

pub async fn relay(findings: &mut Findings) {
    let (sockets, mut resources) = (Sockets(environment::device_plugin_dir()), Vec::new());
    for resource in sockets.linked() {
        if UnixStream::connect(sockets.link(&resource)).await.is_ok() {
            resources.push(resource.0);
        }
    }
    resources.sort();
    if resources.is_empty() {
        let socket = sockets.announced();
        let fix = format!(
            "check that the agent runs, and read the plugin's log; it needs KUBELET_SOCKET={}",
            socket.display()
        );
        findings.fail(Topic::Plugin, "no device plugin has registered with the relay", &fix);
    } else {
        findings.ok(Topic::Plugin, format!("the relay has {}", resources.join(", ")));
    }
}

fn agents_pid(state_dir: &Path) -> io::Result<Option<i32>> {
    let stream = with_socket_path(state_dir, net::UnixStream::connect)?;
    stream.set_nonblocking(true)?;
    Ok(UnixStream::from_std(stream)?.peer_cred()?.pid())
}
