//! When there must be no reset.

use std::fs::{self, File};

use super::{Kubelet, PROMPT, fault, unfenced, wait_for_resets};
use crate::{
    ascend::node,
    support::{Agent, L4, becomes},
};

const RING: &str = "in-band 0,1,2,3 with 0";

#[test]
fn a_process_that_no_pod_owns_blocks_the_reset_from_any_chip_of_the_group() {
    let node = node("a3");
    let kubelet = Kubelet::new(&node);
    node.sim("busy npu2 1");
    let agent = kubelet.recover(PROMPT);
    fault(&node, "npu1", "reset");
    agent.wait_until_waiting("npu1", "to leave npu2");
    // Chip 0 has been seen idle by now.
    node.sim("busy npu0 3");
    node.sim("busy npu2 0");
    agent.wait_until_waiting("npu1", "to leave npu0");
    assert_eq!(node.resets(), [""; 0]);
    assert_eq!(agent.metric(r#"chipmedic_device_waiting{device="npu1",on="process"}"#), Some(1.0));
    node.sim("busy npu0 0");
    wait_for_resets(&node, &[RING]);
}

#[test]
fn a_chip_that_does_not_say_what_runs_on_it_is_busy_unless_it_has_left_the_bus() {
    let node = node("910a");
    node.sim("busy npu2 unknown");
    let agent = unfenced(&node, PROMPT);
    fault(&node, "npu1", "reset");
    agent.wait_until_waiting("npu1", "the driver to say what runs on npu2");
    node.pass(70);
    assert_eq!(node.resets(), [""; 0]);
    node.sim("unplug npu2");
    becomes(|| node.resets().len(), 1);
}

#[test]
fn a_chip_that_is_not_ready_but_on_the_bus_is_not_reset_under_its_processes() {
    let node = node("910a");
    node.sim("busy npu2 3");
    let agent = unfenced(&node, PROMPT);
    agent.wait_until_seeing();
    node.sim("fault npu2 ascend:40F84E00");
    agent.wait_until_waiting("npu2", "not ready");
    node.pass(20);
    assert_eq!(node.resets(), [""; 0]);
}

#[test]
fn a_process_list_that_hangs_is_busy_and_piles_up_no_processes() {
    let node = node("910a");
    node.sim("stall dcmi_get_device_resource_info");
    let agent = unfenced(&node, PROMPT);
    fault(&node, "npu1", "reset");
    fault(&node, "npu5", "reset");
    agent.wait_until_waiting("npu5", "did not answer within 45s");
    assert!(agent.probes().len() <= 2);
    assert_eq!(node.resets(), [""; 0]);
}

#[test]
fn the_whole_group_is_withdrawn_before_its_reset_and_until_it_has_booted() {
    let node = node("910a");
    node.sim("resets --in-band no-boot");
    let kubelet = Kubelet::new(&node);
    let agent = kubelet.recover("[recovery.waits]\nidle = '0s'\nboot = '24h'");
    let plugin = kubelet.plugin("Ascend910", 1);
    let ring = ["Ascend910-0", "Ascend910-1", "Ascend910-2", "Ascend910-3"];
    node.sim("stall dcmi_set_device_reset");
    fault(&node, "npu1", "reset");
    agent.wait_until_waiting("npu3", "the in-band reset");
    assert_eq!((plugin.latest().unhealthy(), node.resets()), (ring.map(String::from).to_vec(), vec![]));
    assert!(plugin.allocate(&["Ascend910-3"]).unwrap_err().contains("withdrawn"));
    plugin.allocate(&["Ascend910-4"]).unwrap();

    node.sim("stall none");
    agent.wait_until_waiting("npu3", "to boot");
    drop(agent);
    let agent = kubelet.recover("[recovery.waits]\nboot = '24h'");
    let plugin = kubelet.plugin("Ascend910", 2);
    assert_eq!(plugin.history(), [ring.join(",")]);
    assert_eq!(
        (&agent.device("npu3")["state"], &agent.device("npu3")["schedulable"]),
        (&"recovering".into(), &false.into())
    );
    for chip in 0..4 {
        node.sim(&format!("reset npu{chip}"));
    }
    plugin.wait_for_unhealthy(&[]);
    assert_eq!(node.count("reset"), 5);
}

#[test]
fn a_neighbours_pod_holds_up_the_reset_and_an_l4_lets_its_own_job_finish() {
    let node = node("910b");
    let kubelet = Kubelet::new(&node);
    kubelet.hold("own", &["Ascend910-1"]);
    kubelet.hold("neighbour", &["Ascend910-7"]);
    let agent = kubelet.recover("");
    let plugin = kubelet.plugin("Ascend910", 1);
    node.sim(&format!("fault npu1 {L4}"));
    agent.wait_until_waiting("npu1", "pod team/neighbour, pod team/own to end");
    assert_eq!(plugin.history(), [""]);
    kubelet.hold("own", &[]);
    agent.wait_until_waiting("npu1", "pod team/neighbour to end");
    plugin.wait_for_unhealthy(&["Ascend910-1"]);
    assert_eq!(node.resets(), [""; 0]);
    kubelet.hold("neighbour", &[]);
    wait_for_resets(&node, &["in-band 0,1,2,3,4,5,6,7 with 0"]);
    plugin.wait_for_unhealthy(&[]);
}

#[test]
fn without_a_kubelet_there_is_no_reset_unless_the_operator_waives_the_fence() {
    let node = node("910a");
    let agent = Agent::spawn(&mut Kubelet::run_command_for(&node, "recover", PROMPT), &node);
    fault(&node, "npu1", "reset");
    agent.wait_until_waiting("npu1", "--unfenced");
    node.pass(20);
    assert_eq!(node.resets(), [""; 0]);
    drop(agent);

    // Where there is one, the flag waives nothing.
    let kubelet = Kubelet::new(&node);
    kubelet.hold("job", &["Ascend910-2"]);
    let agent = unfenced(&node, PROMPT);
    agent.wait_until_waiting("npu1", "pod team/job to end");
}

#[test]
fn a_blind_driver_causes_no_reset() {
    let node = node("910a");
    node.sim("busy npu0 1");
    let agent = unfenced(&node, PROMPT);
    fault(&node, "npu1", "reset");
    agent.wait_until_waiting("npu1", "to leave npu0");
    node.sim("stall dcmi_get_device_errorcode_v2");
    agent.wait_until_waiting("npu1", "to confirm or clear");
    node.sim("busy npu0 0");
    node.pass(20);
    assert_eq!(node.resets(), [""; 0]);
    node.sim("stall none");
    wait_for_resets(&node, &[RING]);
}

#[test]
fn no_reset_begins_while_the_process_of_an_earlier_one_lives() {
    let node = node("910a");
    fs::create_dir_all(node.state_dir().join("resets")).unwrap();
    let left_behind = File::create(node.state_dir().join("resets/2")).unwrap();
    left_behind.lock().unwrap();
    let agent = unfenced(&node, PROMPT);
    fault(&node, "npu1", "reset");
    agent.wait_until_waiting("npu1", "a process that began to reset it has not ended");
    assert_eq!(node.resets(), [""; 0]);
    drop(left_behind);
    wait_for_resets(&node, &[RING]);
}

#[test]
fn observe_and_protect_say_once_what_recover_would_do() {
    let node = node("910b");
    let kubelet = Kubelet::new(&node);
    let agent = node.watched();
    fault(&node, "npu1", "reset");
    agent.wait_for_steps(&["would"]);
    assert!(agent.ask(&["explain", "npu1"]).contains("only the mode recover resets"));
    drop(agent);
    let agent = kubelet.protect("");
    node.sim(&format!("fault npu2 {L4}"));
    agent.wait_for_steps(&["would", "would"]);
    becomes(|| agent.ask(&["events"]).matches("the mode recover would reset npu0-7, once idle").count(), 2);
    assert_eq!(node.resets(), [""; 0]);
}

#[test]
fn a_group_that_is_smaller_than_the_drivers_is_neither_fenced_nor_passed_on_to_another_method() {
    let node = node("a3");
    let agent = unfenced(&node, "[recovery]\ngroup_size = 2\n[recovery.waits]\nidle = '0s'");
    fault(&node, "npu0", "reset");
    agent.wait_until_waiting("npu0", "would also take down npu2");
    node.pass(20);
    agent.wait_for_steps(&[]);
}

#[test]
fn a_chip_that_was_removed_and_released_holds_up_no_reset_of_its_ring() {
    let node = node("910a");
    let agent = unfenced(&node, "[recovery.waits]\nidle = '0s'\nboot = '24h'");
    agent.wait_until_seeing();
    // Only a chip that has been seen on the bus, since the driver gave its address, can leave it.
    node.pass(30);
    node.sim("unplug npu3");
    becomes(|| agent.device("npu3")["faults"][0]["code"].clone(), "device:OFF_BUS");
    agent.ask(&["release", "npu3"]);
    fault(&node, "npu0", "reset");
    agent.wait_for_steps(&["recovering", "reset", "recovered"]);
}
