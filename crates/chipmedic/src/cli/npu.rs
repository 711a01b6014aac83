//! What `run` and `compat ascend` set up alike on an Ascend node.

use std::{num::NonZeroU8, path::PathBuf, time::Duration};

use chipmedic_ascend::dcmi;
use chipmedic_mindcluster::{HotReset, Options, Runtime, Slicing};

use super::environment::{device_plugin_dir, pod_resources_socket, variable};
use crate::{
    agent::{PROBE_DEADLINE, ProbeSpec},
    config::defaults::RECONCILE_INTERVAL,
    host::Host,
    probe::Library,
};

pub fn probe(
    host: &Host,
    library: Option<PathBuf>,
    interval: Option<Duration>,
    deadline: Option<Duration>,
) -> ProbeSpec {
    let settings = dcmi::Settings {
        library,
        reconcile_interval: interval.unwrap_or(RECONCILE_INTERVAL),
        root: host.root.clone(),
        pci_devices: host.pci_devices.clone(),
    };
    ProbeSpec { library: Library::Dcmi(settings), deadline: Some(deadline.unwrap_or(PROBE_DEADLINE)) }
}

/// A device plugin, and nothing else.
pub fn options(host: &Host, node_name: &str) -> Options {
    // The Ascend runtime sets this in the containers that it starts, ours among them.
    let has_runtime = variable("ASCEND_DOCKER_RUNTIME").is_some_and(|value| value == "True");
    Options {
        node_name: node_name.to_owned(),
        pod_name: variable("HOSTNAME"),
        root: host.root.clone(),
        config_dir: host.root.join("usr/local"),
        device_plugin_dir: device_plugin_dir(),
        pod_resources_socket: pod_resources_socket(),
        publish: false,
        volcano: false,
        auto_stowing: true,
        shares_per_chip: NonZeroU8::MIN,
        runtime: if has_runtime { Runtime::Ascend } else { Runtime::Plain },
        placement_hints: true,
        hot_reset: HotReset::Off,
        slicing: Slicing::Static,
        labels_accelerator: false,
        edge: false,
        slow_node: false,
        ras_root: variable("RAS_NET_ROOT_PATH").map(PathBuf::from),
    }
}
