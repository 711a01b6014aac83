//! Which faults take a chip from the kubelet, and what gives it back.

use std::fs;

use super::{kubelet::Kubelet, node};
use crate::support::{Agent, Node, becomes};

/// So that only an event can tell the agent.
const NO_POLLING: &str = "[ascend]\nreconcile_interval = '24h'";

#[test]
fn network_and_dpu_faults_withdraw_nothing() {
    let node = node("a5 --chips 4");
    let kubelet = Kubelet::new(&node);
    let agent = kubelet.protect("");
    let plugin = kubelet.plugin("npu", 1);
    node.sim("fault npu1 ascend:81078603");
    node.sim("dpu dpu0 down");
    node.sim("dpu dpu1 down");
    let count = |fault: &str| agent.faults().concat().matches(fault).count();
    becomes(|| (count("ascend:81078603/retire"), count("dpu:ALL_DOWN/isolate")), (1, 4));
    node.sim("fault npu3 ascend:80E18402");
    plugin.wait_for_unhealthy(&["npu-3"]);
    assert_eq!(plugin.history(), ["", "npu-3"]);
    plugin.allocate(&["npu-0", "npu-1"]).unwrap();
}

#[test]
fn an_unlisted_code_counts_beside_a_listed_one_unless_the_driver_calls_it_minor() {
    let node = node("910b");
    let kubelet = Kubelet::new(&node);
    let agent = kubelet.protect(NO_POLLING);
    let plugin = kubelet.plugin("Ascend910", 1);
    node.sim("fault npu1 ascend:8FFF0001 --severity 1");
    node.sim("fault npu2 ascend:80E21007");
    node.sim("fault npu2 ascend:8FFF0001 --severity 2");
    agent.wait_for_faults(&[
        "npu1 healthy ascend:8FFF0001/note",
        "npu2 faulty ascend:8FFF0001/isolate ascend:80E21007/note",
    ]);
    plugin.wait_for_unhealthy(&["Ascend910-2"]);
    assert_eq!(plugin.history(), ["", "Ascend910-2"]);
}

#[test]
fn an_unlisted_code_that_is_found_by_polling_separates() {
    let node = node("310p");
    let kubelet = Kubelet::new(&node);
    let agent = kubelet.protect("");
    let plugin = kubelet.plugin("Ascend310P", 1);
    node.sim("fault npu4 ascend:8FFF0001 --no-event");
    agent.wait_for_faults(&["npu4 faulty ascend:8FFF0001/isolate"]);
    plugin.wait_for_unhealthy(&["Ascend310P-4"]);
}

#[test]
fn the_first_list_has_a_fault_from_before_the_start_and_a_stored_separation() {
    let node = node("910b");
    let kubelet = Kubelet::new(&node);
    let config = "[faults.'ascend:80C98001']\nrepeating = { times = 1, within = '1h', level = 'isolate' }";
    node.sim("fault npu2 ascend:80C98001");
    let agent = kubelet.protect(config);
    assert_eq!(kubelet.plugin("Ascend910", 1).history(), ["Ascend910-2"]);

    drop(agent);
    node.sim("clear npu2");
    node.sim("fault npu6 ascend:80E18402");
    let _agent = kubelet.protect(config);
    let plugin = kubelet.plugin("Ascend910", 2);
    assert_eq!(plugin.history(), ["Ascend910-2,Ascend910-6"]);
    node.sim("clear npu6");
    plugin.wait_for_unhealthy(&["Ascend910-2"]);
}

#[test]
fn a_lost_event_and_a_lost_recovery_are_made_up_for() {
    let node = node("910b");
    let kubelet = Kubelet::new(&node);
    let _agent = kubelet.protect("");
    let plugin = kubelet.plugin("Ascend910", 1);
    node.sim("fault npu5 ascend:80C98001 --no-event");
    plugin.wait_for_unhealthy(&["Ascend910-5"]);
    node.sim("clear npu5 --no-event");
    plugin.wait_for_unhealthy(&[]);
}

#[test]
fn a_one_off_event_passes() {
    let node = node("910b");
    let kubelet = Kubelet::new(&node);
    let agent = kubelet.protect("");
    let plugin = kubelet.plugin("Ascend910", 1);
    node.sim("fault npu5 ascend:80C98001 --once");
    becomes(|| agent.history().len(), 2);
    assert_eq!(agent.history()[0], "raised npu5 ascend:80C98001");
    agent.wait_for_faults(&[]);
    plugin.wait_for_unhealthy(&[]);
    plugin.allocate(&["Ascend910-5"]).unwrap();
}

#[test]
fn a_frequency_rule_separates_a_chip_until_it_is_released() {
    let node = node("910b");
    let kubelet = Kubelet::new(&node);
    let agent = kubelet.protect("");
    let plugin = kubelet.plugin("Ascend910", 1);
    node.sim("fault npu4 ascend:80C98000");
    agent.wait_for_faults(&["npu4 faulty ascend:80C98000/retry"]);
    node.sim("clear npu4");
    agent.wait_for_faults(&[]);

    node.sim("fault npu4 ascend:80C98000");
    node.sim("fault npu7 ascend:80C98001");
    plugin.wait_for_unhealthy(&["Ascend910-4", "Ascend910-7"]);
    node.sim("clear npu4");
    node.sim("clear npu7");
    agent.wait_for_faults(&["npu4 faulty ascend:80C98000/isolate"]);
    plugin.wait_for_unhealthy(&["Ascend910-4"]);
    agent.ask(&["release", "npu4"]);
    plugin.wait_for_unhealthy(&[]);
}

#[test]
fn a_repeating_rule_serves_an_nvidia_code_too() {
    let node = Node::h100();
    let kubelet = Kubelet::new(&node);
    let config = "[faults.'xid:13']\nrepeating = { times = 3, within = '1h', level = 'isolate' }";
    let agent = Agent::spawn(&mut kubelet.run_command("observe", config), &node);
    agent.wait_until_seeing();
    for fault in ["healthy xid:13/note", "healthy xid:13/note", "faulty xid:13/isolate"] {
        node.sim("fault gpu4 xid:13");
        node.checked_again();
        agent.wait_for_faults(&[&format!("gpu4 {fault}")]);
    }
}

#[test]
fn the_fault_table_is_live_and_a_bad_edit_keeps_the_last_good_one() {
    let node = node("910b");
    let kubelet = Kubelet::new(&node);
    let agent = kubelet.protect("");
    let plugin = kubelet.plugin("Ascend910", 1);
    node.sim("fault npu3 ascend:80E21007");
    agent.wait_for_faults(&["npu3 healthy ascend:80E21007/note"]);
    let table = node.write("node/root/usr/local/faultCode.json", r#"{"RestartNPUCodes": ["80e21007"]}"#);
    plugin.wait_for_unhealthy(&["Ascend910-3"]);

    fs::write(&table, r#"{"RestartNPUCodes": ["#).unwrap();
    let is_warning = |line: &str| line.contains("faultCode.json") && line.contains("the last good version");
    becomes(|| agent.log().lines().any(is_warning), true);
    node.sim("fault npu4 ascend:80E21007");
    agent.wait_for_faults(&["npu3 faulty ascend:80E21007/reset", "npu4 faulty ascend:80E21007/reset"]);

    fs::remove_file(table).unwrap();
    plugin.wait_for_unhealthy(&[]);
}

#[test]
fn the_fault_table_grades_in_observe_and_in_a_check_without_an_agent_too() {
    let node = node("910b");
    let table = |list: &str| {
        node.write("node/root/usr/local/faultCode.json", format!(r#"{{"{list}": ["80e21007"]}}"#));
    };
    table("SeparateNPUCodes");
    node.sim("fault npu3 ascend:80E21007");
    let check = crate::support::chipmedic().arg("--sim").arg(node.dir()).arg("check").output().unwrap();
    assert_eq!(check.status.code(), Some(2), "{check:?}");
    let agent = node.watched();
    agent.wait_for_faults(&["npu3 faulty ascend:80E21007/isolate"]);
    table("SubHealthFaultCodes");
    agent.wait_for_faults(&["npu3 degraded ascend:80E21007/degrade"]);
}
