//! An A3's switch faults and die policy, and an A5's topology copy.

use std::fs;

use serde_json::Value;

use super::{kubelet::Kubelet, node};
use crate::support::{Agent, Node, becomes};

const SEPARATE: &str = "[0x00f1fef5,155912,npu,na]";
const SEPARATE_FAULT: &str = "switch:00F1FEF5_155912_NPU/isolate";

fn node_faults(agent: &Agent) -> Vec<String> {
    let faults = agent.status()["node_faults"].as_array().unwrap().clone();
    faults.iter().map(|it| format!("{}/{}", it["code"], it["level"]).replace('"', "")).collect()
}

fn has_switch_source(agent: &Agent) -> bool {
    agent.status()["sources"].as_array().unwrap().iter().any(|source| source["name"] == "lingqu")
}

fn die_policies(node: &Node) -> Vec<u64> {
    let policy = |line: &str| serde_json::from_str::<Value>(line).unwrap()["policy"].as_u64();
    node.sim("log").lines().filter_map(policy).collect()
}

#[test]
fn switch_faults_are_shown_but_withdraw_and_reset_no_chip() {
    let node = node("a3 --switch-library");
    let kubelet = Kubelet::new(&node);
    node.sim(&format!("switch fault {SEPARATE} --chip 2 --port 7"));
    let agent = kubelet.recover("[recovery.waits]\nidle = '0s'");
    let plugin = kubelet.plugin("Ascend910", 1);
    becomes(|| node_faults(&agent), [SEPARATE_FAULT]);
    let said = format!("{SEPARATE} on switch chip 2 (port 7)");
    assert_eq!(agent.status()["node_faults"][0]["message"], said);
    let series = r#"chipmedic_fault_active{device="",code="switch:00F1FEF5_155912_NPU",level="isolate"}"#;
    assert_eq!(agent.metric(series), Some(1.0));

    // On a chip, this level would lead to a reset.
    node.sim("switch fault [0x00f1fef5,155914,npu,na] --no-event");
    becomes(|| node_faults(&agent), [SEPARATE_FAULT, "switch:00F1FEF5_155914_NPU/retry"]);
    node.pass(30);
    assert_eq!((plugin.history(), node.resets(), agent.faults()), (vec![String::new()], vec![], vec![]));
    plugin.allocate(&["Ascend910-0", "Ascend910-1"]).unwrap();

    node.sim("switch clear --no-event");
    becomes(|| node_faults(&agent), [""; 0]);
    // No list ever has this one.
    node.sim("switch fault [0x00000001,na,na,na] --once");
    becomes(|| agent.history().len(), 6);
    assert_eq!(
        agent.history()[4..],
        ["raised  switch:00000001_NA_NA", "ended  switch:00000001_NA_NA cleared"]
    );
}

#[test]
fn a_switch_library_that_fails_blinds_no_chip_and_clears_no_fault_even_across_a_restart() {
    let node = node("a3 --switch-library");
    let kubelet = Kubelet::new(&node);
    node.sim(&format!("switch fault {SEPARATE}"));
    let mut agent = kubelet.protect("");
    becomes(|| node_faults(&agent), [SEPARATE_FAULT]);
    kubelet.plugin("Ascend910", 1);
    let troubles = [("down", "status -8005"), ("crash", "process ended"), ("hang", "lq_dcmi_init")];
    for (nth, (mode, reason)) in (2..).zip(troubles) {
        node.sim(&format!("switch driver {mode}"));
        node.sim("switch clear");
        drop(agent);
        agent = kubelet.protect("");
        let plugin = kubelet.plugin("Ascend910", nth);
        node.sim("fault npu3 ascend:80E18402");
        plugin.wait_for_unhealthy(&["Ascend910-3"]);
        becomes(|| has_switch_source(&agent), true);
        agent.wait_until_blind("lingqu", reason);
        node.sim("clear npu3");
        plugin.wait_for_unhealthy(&[]);
        assert_eq!((agent.blindness("dcmi"), node_faults(&agent)), (None, vec![SEPARATE_FAULT.to_owned()]));
    }
    node.sim("switch driver ok");
    becomes(|| node_faults(&agent), [""; 0]);
}

#[test]
fn without_the_library_switch_faults_are_off_and_those_on_record_end() {
    let (with, without) = (node("a3 --switch-library"), node("a3"));
    with.sim(&format!("switch fault {SEPARATE}"));
    let agent = with.watched();
    becomes(|| node_faults(&agent), [SEPARATE_FAULT]);
    agent.terminate();
    fs::rename(with.state_dir(), without.state_dir()).unwrap();
    let agent = without.watched();
    becomes(|| node_faults(&agent), [""; 0]);
    assert!(!has_switch_source(&agent) && agent.log().contains("no liblingqu-dcmi.so"));
}

#[test]
fn the_switch_table_is_live_and_replaces_our_levels() {
    let node = node("a3 --switch-library");
    let kubelet = Kubelet::new(&node);
    let agent = kubelet.protect("");
    node.sim(&format!("switch fault {SEPARATE}"));
    node.sim("switch fault [0x00000001,2,cpu,na]");
    becomes(|| node_faults(&agent), [SEPARATE_FAULT, "switch:00000001_2_CPU/note"]);
    node.write(
        "node/root/usr/local/SwitchFaultCode.json",
        r#"{"PreSeparateFaultCodes": ["[0x00000001,2,cpu,na]"]}"#,
    );
    becomes(|| node_faults(&agent), ["switch:00000001_2_CPU/retire", "switch:00F1FEF5_155912_NPU/note"]);
}

#[test]
fn only_compat_sets_the_die_policy_once_the_driver_works_and_only_once() {
    let node = node("a3");
    let kubelet = Kubelet::new(&node);
    let compat = |flag: &str| Agent::spawn(kubelet.command().args(["compat", "ascend", flag]), &node);
    let agent = node.watched();
    node.pass(10);
    drop(agent);

    node.sim("driver down");
    let agent = compat("-useSingleDieMode");
    agent.wait_until_blind("dcmi", "-8005");
    assert_eq!(die_policies(&node), [0; 0]);
    node.sim("driver ok");
    becomes(|| die_policies(&node), [1]);
    node.sim("driver crash");
    agent.wait_until_blind("dcmi", "process ended");
    node.sim("driver ok");
    agent.wait_until_seeing();
    drop(agent);

    let _agent = compat("-useSingleDieMode=false");
    becomes(|| die_policies(&node), [1, 0]);
}

#[test]
fn a_die_policy_that_cannot_be_set_is_logged_and_the_chips_are_served() {
    for (model, complaint) in
        [("a3 --old-driver", "no function dcmi_set_multi_die_policy"), ("910b", "is for an A3")]
    {
        let node = node(model);
        let kubelet = Kubelet::new(&node);
        let agent = Agent::spawn(kubelet.command().args(["compat", "ascend", "-useSingleDieMode"]), &node);
        becomes(|| agent.log().contains(complaint), true);
        kubelet.plugin("Ascend910", 1).allocate(&["Ascend910-0"]).unwrap();
    }
}

#[test]
fn an_a5s_topology_file_is_copied_below_the_ras_root() {
    let node = node("a5 --form super-server");
    let kubelet = Kubelet::new(&node);
    let folder = node.path("ras/cluster/super-pod-5");
    fs::create_dir_all(&folder).unwrap();
    let mut command = kubelet.command();
    let _agent =
        Agent::spawn(command.args(["compat", "ascend"]).env("RAS_NET_ROOT_PATH", node.path("ras")), &node);
    let original =
        fs::read(node.path("node/root/usr/local/Ascend/driver/topo/950/atlas_850_1.json")).unwrap();
    becomes(|| fs::read(folder.join("rack-3/topo_2.json")).is_ok_and(|copy| copy == original), true);
}
