//! The ways to start the agent, and what each offers the kubelet.

use std::{
    fs::{self, File},
    os::unix::process::CommandExt,
    process::{Command, Stdio},
};

use super::{kubelet::Kubelet, node};
use crate::support::{Agent, Node, becomes, eventually};

#[track_caller]
fn assert_usage_error(command: &mut Command, node: &Node, message_has: &str) {
    let log = node.path("usage.log");
    command.env("CHIPMEDIC_SIM", node.dir()).stderr(File::create(&log).unwrap());
    let mut process = Killed(command.spawn().unwrap());
    let status = eventually(|| process.0.try_wait().unwrap().ok_or(format!("an exit of {command:?}")));
    let message = fs::read_to_string(log).unwrap();
    assert_eq!(status.code(), Some(2), "{message}");
    assert!(message.contains(message_has), "{message}");
}

struct Killed(std::process::Child);

impl Drop for Killed {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn observe_shows_every_models_chips_and_opens_no_plugin_socket() {
    for (model, count) in [("910a", 8), ("910b", 8), ("910b-infer", 8), ("a3", 16), ("a5", 8), ("310p", 8)] {
        let node = node(model);
        let kubelet = Kubelet::new(&node);
        let agent = Agent::spawn(&mut kubelet.run_command("observe", ""), &node);
        agent.wait_until_seeing();
        node.sim("fault npu1 ascend:80E18402");
        agent.wait_for_faults(&["npu1 faulty ascend:80E18402/isolate"]);
        assert_eq!(agent.status()["devices"].as_array().unwrap().len(), count, "{model}");
        for chip in (0..count).filter(|chip| *chip != 1) {
            assert_eq!(agent.device(&format!("npu{chip}"))["state"], "healthy", "{model} npu{chip}");
        }
        let files = fs::read_dir(Kubelet::folder(&node)).unwrap().map(|entry| entry.unwrap().file_name());
        assert_eq!(files.collect::<Vec<_>>(), ["kubelet.sock"], "{model}");
    }
}

#[test]
fn protect_registers_by_default_with_numa_nodes_and_prefers_one_ring() {
    let node = node("910a");
    let kubelet = Kubelet::new(&node);
    let _agent = kubelet.protect("");
    let plugin = kubelet.plugin("Ascend910", 1);
    assert_eq!(kubelet.registrations()[0].endpoint, "Ascend910.sock");
    assert!(plugin.options().get_preferred_allocation_available);
    let numa_nodes = plugin.latest().devices.into_iter().map(|device| device.topology.unwrap().nodes[0].id);
    assert_eq!(numa_nodes.collect::<Vec<_>>(), [0, 0, 0, 0, 1, 1, 1, 1]);

    let free = ["Ascend910-2", "Ascend910-3", "Ascend910-4", "Ascend910-6", "Ascend910-7"];
    let mut preferred = plugin.preferred(&free, 3);
    preferred.sort();
    assert_eq!(preferred, free[2..]);
}

#[test]
fn named_device_plugin_it_takes_upstreams_flags_and_advertises_no_placement() {
    let node = node("910a");
    let kubelet = Kubelet::new(&node);
    let version = kubelet.command().arg0("/usr/local/bin/device-plugin").arg("-version").output().unwrap();
    assert!(version.status.success());
    assert!(String::from_utf8(version.stdout).unwrap().contains(" version: "));

    let flags = ["-useAscendDocker=true", "--logLevel=0", "-listWatchPeriod", "3"];
    let agent = Agent::spawn(kubelet.command().arg0("device-plugin").args(flags), &node);
    let plugin = kubelet.plugin("Ascend910", 1);
    assert_eq!(agent.status()["mode"], "protect");
    assert_eq!(kubelet.registrations()[0].options.unwrap_or_default(), Default::default());
    assert_eq!(plugin.options(), Default::default());
    assert_eq!(plugin.latest().devices.len(), 8);
    assert!(plugin.latest().devices.iter().all(|device| device.topology.is_none()));
}

/// With no simulator, since that brings a state folder of its own.
#[test]
fn compat_keeps_its_state_in_the_plugin_folder() {
    let node = node("910b");
    let kubelet = Kubelet::new(&node);
    let log = format!("-logFile={}", node.path("plugin.log").display());
    let _agent =
        Killed(kubelet.command().args(["compat", "ascend", &log]).stderr(Stdio::null()).spawn().unwrap());
    let folder = Kubelet::folder(&node).join("chipmedic");
    becomes(|| fs::read_dir(&folder).is_ok_and(|mut files| files.next().is_some()), true);
}

#[test]
fn a_bad_flag_or_no_node_name_exits_2() {
    let node = node("910b");
    let kubelet = Kubelet::new(&node);
    for name_and_value in ["noSuchFlag=1", "listWatchPeriod=2", "shareDevCount=101", "volcanoType=maybe"] {
        let (flag, name) = (format!("-{name_and_value}"), name_and_value.split('=').next().unwrap());
        assert_usage_error(kubelet.command().arg0("device-plugin").arg(flag), &node, name);
    }
    assert_usage_error(kubelet.command().arg0("device-plugin").env_remove("NODE_NAME"), &node, "NODE_NAME");
}

#[test]
fn mindcluster_under_observe_exits_2() {
    let node = node("910b");
    assert_usage_error(&mut Kubelet::new(&node).run_command("observe", "[mindcluster]"), &node, "protect");
}
