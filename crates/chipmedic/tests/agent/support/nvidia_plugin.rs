//! A stand-in for NVIDIA's device plugin, set up for the relay, that lists a simulated node's GPUs.

use std::{collections::BTreeMap, path::Path};

use chipmedic_kubernetes::fake::{FakeDevicePlugin, Offered};

use super::Node;

pub const RELAY: &str = "[kubernetes]\ngpu_plugin = 'relay'\n";

/// While this file of the test's exists, the plugin finds a GPU lost.
pub const LOST: &str = "a-gpu-is-lost";

/// With more than one replica, whole GPUs are time-sliced. MIG devices are offered by their profile.
pub fn start(node: &Node, plugin_dir: &Path, replicas: usize) -> FakeDevicePlugin {
    let (dir, lost, gpus) = (node.dir(), node.path(LOST), node.metadata()["gpus"].take());
    let enumerate = move || {
        let mut offered = BTreeMap::<String, Vec<String>>::new();
        for (number, gpu) in gpus.as_array()?.iter().enumerate() {
            let words = ["mig", dir.to_str()?, &format!("gpu{number}")];
            let (mig, uuid) = (chipmedic_simulator::run_words(&words).ok()?, gpu["uuid"].as_str()?);
            let mut lines = mig.lines();
            for (profile, id) in lines.next()?.split(',').zip(lines) {
                let resource = format!("nvidia.com/mig-{}", profile.split(['@', ':']).next()?);
                offered.entry(resource).or_default().push(id.to_owned());
            }
            let id = |replica| if replicas == 1 { uuid.to_owned() } else { format!("{uuid}::{replica}") };
            if mig.starts_with("off") {
                offered.entry("nvidia.com/gpu".to_owned()).or_default().extend((0..replicas).map(id));
            }
        }
        (!lost.exists()).then(|| offered.into_iter().collect::<Offered>())
    };
    FakeDevicePlugin::start(plugin_dir.join("chipmedic@relay.sock"), enumerate).unwrap()
}
