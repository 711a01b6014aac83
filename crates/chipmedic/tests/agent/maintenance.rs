//! `pause` and `resume` on one node, and an agent whose NVML an upgrade has outdated.

use std::fs;

use serde_json::{Value, json};

use crate::{
    gpus::recovering,
    support::{Agent, L5, Node, becomes, chipmedic},
};

fn pauses(agent: &Agent) -> Vec<String> {
    let events = agent.events().into_iter().filter(|it| it["event"] == "paused" || it["event"] == "resumed");
    events.map(|it| it["message"].as_str().unwrap().rsplit(": ").next().unwrap().to_owned()).collect()
}

fn offered(agent: &Agent) -> usize {
    let devices = agent.status()["devices"].take();
    devices
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["kind"] == "accelerator" && it["schedulable"] == true)
        .count()
}

fn told(agent: &Agent, words: &[&str]) -> (Option<i32>, String) {
    let output = agent.command(words);
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn a_paused_agent_lets_the_driver_be_upgraded_and_then_finds_only_what_really_stands() {
    let node = Node::new("--node h100 --speed 20 --no-dcgm");
    // With no other source of Xids, NVML is kept open.
    let agent = node.start("boot_grace = '5s'\n[kernel_log]\nenabled = false");
    agent.wait_until_seeing();
    node.sim("fault gpu1 xid:119");
    becomes(|| offered(&agent), 7);
    let before = agent.history();

    assert!(agent.ask(&["pause", "--reason", "new driver"]).contains("has let go of the driver"));
    assert_eq!(agent.probes(), []);
    node.sim("modprobe -r");
    node.sim("unplug gpu2");
    node.pass(30);
    node.sim("plug gpu2");
    node.sim("modprobe");
    node.sim("lose gpu5");
    let (opened, paused) = (node.count("driver_opened"), agent.status()["paused"].take());
    node.pass(60);
    assert_eq!((&paused["by"], &paused["reason"]), (&json!("person"), &json!("new driver")));
    assert_eq!((agent.history(), offered(&agent), node.count("driver_opened")), (before, 7, opened));
    assert_eq!(agent.device("gpu1")["waiting_kind"], "pause");

    assert!(agent.ask(&["status"]).contains(&format!("paused until {}", paused["until"].as_str().unwrap())));
    assert_eq!(told(&agent, &["check", "--npd"]).1.trim(), "CRITICAL: gpu1 xid:119");
    assert!(told(&agent, &["doctor"]).1.contains("not tried while the node is paused"));
    let blind = agent.metric("chipmedic_source_blind{source=\"nvml\"}");
    assert_eq!((agent.metric("chipmedic_paused"), blind), (Some(1.0), Some(0.0)));
    assert_eq!((agent.get("/healthz").0, agent.get("/readyz").0), (200, 200));

    agent.ask(&["resume"]);
    becomes(|| agent.faults().contains(&"gpu5 faulty device:LOST/reboot".to_owned()), true);
    assert!(agent.history().iter().all(|it| !it.contains("gpu2")), "{:?}", agent.history());
    assert_eq!((agent.status()["paused"].take(), agent.metric("chipmedic_paused")), (Value::Null, Some(0.0)));
    assert_eq!(pauses(&agent), ["new driver", "a person has ended the pause"]);
    assert_eq!(agent.ask(&["resume"]).trim(), "The node is not paused.");
}

#[test]
fn an_xid_from_a_pause_counts_neither_from_the_log_nor_from_dcgm_though_the_agent_was_down() {
    let node = Node::h100();
    let agent = node.watched();
    node.checked_again();
    agent.ask(&["pause", "--for", "3m"]);
    node.sim("xid gpu2 119");
    assert_eq!(told(&agent, &["check"]).0, Some(3));
    drop(agent);
    node.sim("xid gpu3 119");
    node.pass(180);

    let agent = node.watched();
    node.checked_again();
    node.sim("xid gpu4 119");
    agent.wait_for_faults(&["gpu4 faulty xid:119/reset"]);
    node.checked_again();
    assert_eq!(agent.history(), ["raised gpu4 xid:119"]);
    assert_eq!(pauses(&agent), ["no reason given", "the pause's time is up"]);
}

#[test]
fn a_reset_by_hand_during_a_pause_ends_a_fault_that_only_the_energy_counter_can_end() {
    for (sources, config) in [(" --no-dcgm", ""), ("", "[nvml]\nenabled = false")] {
        let node = Node::new(&format!("--node h100 --speed 20{sources}"));
        let agent = node.start(config);
        agent.wait_until_seeing();
        node.sim("fault gpu1 xid:62");
        node.sim("fault gpu2 xid:62");
        becomes(|| offered(&agent), 6);
        // A reset counts only against faults from before the last reading of the counter.
        node.pass(120);
        agent.ask(&["pause"]);
        node.sim("reset gpu1");
        agent.ask(&["resume"]);
        agent.wait_for_faults(&["gpu2 faulty xid:62/reset"]);
    }
}

#[test]
fn a_pause_outlasts_a_kill_and_a_reboot_and_what_was_withdrawn_returns_only_after_it() {
    let node = Node::new("--node h100 --speed 20 --no-dcgm");
    let agent = node.watched();
    node.sim("fault gpu1 xid:119");
    becomes(|| offered(&agent), 7);
    agent.ask(&["pause"]);
    let (opened, paused) = (node.count("driver_opened"), agent.status()["paused"].take());
    drop(agent);
    let mut check = chipmedic();
    let said = check.env("CHIPMEDIC_SIM", node.dir()).arg("check").output().unwrap().stdout;
    assert!(String::from_utf8(said).unwrap().contains("the node is paused until"));

    let agent = node.start("");
    assert_eq!(agent.status()["paused"], paused);
    node.sim("reboot");
    becomes(|| agent.events().iter().any(|it| it["event"] == "rebooted"), true);
    node.pass(40);
    assert_eq!((agent.status()["paused"].take(), offered(&agent)), (paused, 7));
    assert_eq!(node.count("driver_opened"), opened);
    agent.ask(&["resume"]);
    agent.wait_until_seeing();
    becomes(|| offered(&agent), 8);
}

#[test]
fn a_pause_waits_for_a_reset_call_and_leaves_its_check_and_the_next_repair_for_later() {
    let node = Node::new("--node h100 --speed 5 --no-dcgm --reset-time 20s");
    let agent = recovering(&node, "");
    node.sim("busy gpu2 1");
    node.sim("fault gpu2 xid:119");
    node.sim("fault gpu1 xid:119");
    becomes(|| node.resets().len(), 1);
    agent.ask(&["pause"]);
    assert_eq!(agent.probes(), []);
    node.sim("busy gpu2 0");
    node.sim("modprobe -r");
    node.pass(20);
    assert_eq!(["gpu1", "gpu2"].map(|it| agent.device(it)["waiting_kind"].take()), ["pause"; 2]);
    assert_eq!((node.resets().len(), offered(&agent)), (1, 6));
    assert!(told(&agent, &["reset", "gpu3"]).1.contains("the node is paused"));

    node.sim("modprobe");
    agent.ask(&["resume"]);
    becomes(|| offered(&agent), 8);
    assert!(agent.events().iter().all(|it| it["event"] != "failed"), "{:?}", agent.events());
}

#[test]
fn a_pause_closes_libdcmi_and_the_switches_library_and_ends_by_itself() {
    let node = Node::new("--node a3 --chips 4 --speed 10 --switch-library");
    let agent = node.watched();
    becomes(|| agent.probes().len(), 2);
    agent.ask(&["pause"]);
    assert_eq!(agent.probes(), []);
    node.sim(&format!("fault npu1 {L5}"));
    node.sim(&format!("fault npu2 {L5}"));
    node.pass(10);
    node.sim("clear npu1");
    agent.ask(&["pause", "--for", "30s"]);
    becomes(|| agent.history(), [format!("raised npu2 {L5}")]);
    assert_eq!(pauses(&agent).last().unwrap(), "the pause's time is up");
}

#[test]
fn a_pause_needs_a_length_that_makes_sense() {
    for (length, cause) in [("0s", "from 1s to 7d"), ("8d", "from 1s to 7d"), ("2", "needs a unit")] {
        let output = chipmedic().args(["pause", "--for", length]).output().unwrap();
        assert!(output.status.code() == Some(2) && String::from_utf8_lossy(&output.stderr).contains(cause));
    }
}

#[test]
fn a_pod_whose_nvml_is_older_than_the_driver_ends_once_and_forgets_nothing() {
    let node = Node::new("--node h100 --speed 50 --no-dcgm");
    let in_a_pod = || {
        let mut command = chipmedic();
        command.args(["run", "--listen", "127.0.0.1:0", "--config"]).arg(node.config(""));
        // Without a port there is no API server to ask.
        Agent::spawn(command.env("KUBERNETES_SERVICE_HOST", "127.0.0.1").env("NODE_NAME", "node-1"), &node)
    };
    let mut agent = in_a_pod();
    agent.ask(&["isolate", "gpu3"]);
    node.sim("driver down");
    agent.wait_until_blind("nvml", "nvmlInit");
    node.pass(120);
    assert_eq!(agent.get("/healthz").0, 200);

    fs::write(node.dir().join("root/sys/module/nvidia/version"), "999.1\n").unwrap();
    assert!(agent.wait_for_exit().success() && agent.log().contains("the driver is now 999.1"));
    let agent = in_a_pod();
    agent.wait_until_blind("nvml", "nvmlInit");
    node.pass(120);
    assert_eq!(agent.faults(), ["gpu3 isolated device:ISOLATED/isolate"]);
}
