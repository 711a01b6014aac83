//! What went wrong for operators of other device plugins, by the number of its row in the reference list.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};

use super::{kubelet::Kubelet, node};
use crate::support::{Agent, becomes};

fn hang_up(agent: &Agent) {
    let probe = fs::read_to_string(format!("/proc/{}/status", agent.probes()[0].as_raw_nonzero())).unwrap();
    let parent = probe.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok()).unwrap();
    kill_process(Pid::from_raw(parent).unwrap(), Signal::HUP).unwrap();
}

#[test]
fn chips_are_offered_when_a_late_driver_lists_them() {
    let node = node("910b");
    let kubelet = Kubelet::new(&node);
    node.sim("driver empty");
    let agent = kubelet.protect("");
    agent.wait_until_blind("dcmi", "no usable device");
    node.sim("driver ok");
    let plugin = kubelet.plugin("Ascend910", 1);
    assert_eq!(plugin.latest().devices.len(), 8);
    assert_eq!(plugin.history(), [""]);
}

#[test]
fn a_late_chip_is_offered_when_it_comes() {
    let node = node("910b");
    let kubelet = Kubelet::new(&node);
    node.sim("unplug npu5 --keep-on-bus");
    let _agent = kubelet.protect("");
    let plugin = kubelet.plugin("Ascend910", 1);
    let healthy = || plugin.latest().devices.iter().filter(|device| device.health == "Healthy").count();
    assert_eq!(healthy(), 7);
    node.sim("plug npu5");
    becomes(healthy, 8);
    plugin.allocate(&["Ascend910-5"]).unwrap();
}

#[test]
fn after_a_kubelet_restart_or_sighup_it_registers_again_with_the_true_list() {
    let node = node("910b");
    let mut kubelet = Kubelet::new(&node);
    let agent = kubelet.protect("");
    let plugin = kubelet.plugin("Ascend910", 1);
    node.sim("fault npu2 ascend:80E18402");
    plugin.wait_for_unhealthy(&["Ascend910-2"]);
    kubelet.restart();
    assert_eq!(kubelet.plugin("Ascend910", 2).history(), ["Ascend910-2"]);

    hang_up(&agent);
    let plugin = kubelet.plugin("Ascend910", 3);
    assert_eq!(plugin.history(), ["Ascend910-2"]);
    plugin.allocate(&["Ascend910-0"]).unwrap();
    node.sim("clear npu2");
    plugin.wait_for_unhealthy(&[]);
}

#[test]
fn a_driver_that_is_down_changes_no_chips_health() {
    let node = node("910b");
    let kubelet = Kubelet::new(&node);
    node.sim("fault npu2 ascend:80E18402");
    let agent = kubelet.protect("");
    let plugin = kubelet.plugin("Ascend910", 1);
    node.sim("driver down");
    agent.wait_until_blind("dcmi", "");
    // Longer than any missing device is given.
    node.pass(20);
    node.sim("driver ok");
    agent.wait_until_seeing();
    node.sim("fault npu6 ascend:80E18402");
    plugin.wait_for_unhealthy(&["Ascend910-2", "Ascend910-6"]);
    assert_eq!(plugin.history(), ["Ascend910-2", "Ascend910-2,Ascend910-6"]);
}

#[test]
fn one_dropped_card_fails_no_other_chips_allocation_or_polling() {
    let node = node("910b");
    let kubelet = Kubelet::new(&node);
    let agent = kubelet.protect("");
    let plugin = kubelet.plugin("Ascend910", 1);
    node.sim("lose npu0");
    agent.wait_for_faults(&["npu0 faulty ascend:40F84E00/reset"]);
    plugin.wait_for_unhealthy(&["Ascend910-0"]);
    let others = ["Ascend910-1", "Ascend910-2", "Ascend910-7"];
    assert_eq!(plugin.preferred(&others, 2).len(), 2);
    plugin.allocate(&others).unwrap();
    node.sim("fault npu6 ascend:80E18402 --no-event");
    plugin.wait_for_unhealthy(&["Ascend910-0", "Ascend910-6"]);
}

#[test]
fn a_card_that_is_down_at_boot_is_not_offered_while_its_fault_waits() {
    let node = node("910b");
    let kubelet = Kubelet::new(&node);
    let agent = kubelet.protect("");
    kubelet.plugin("Ascend910", 1);
    drop(agent);
    node.sim("reboot");
    node.sim("lose npu4");
    let agent = kubelet.protect("boot_grace = '24h'");
    assert_eq!(kubelet.plugin("Ascend910", 2).history(), ["Ascend910-4"]);
    assert_eq!(agent.faults(), [""; 0]);
}
