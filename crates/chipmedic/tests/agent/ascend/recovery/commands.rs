//! `isolate`, `reset`, `explain`, and the configuration of recovery.

use serde_json::{Value, json};

use super::{Kubelet, PROMPT, fault, unfenced, wait_for_resets};
use crate::{
    ascend::node,
    support::{Node, chipmedic},
};

fn refusal(output: std::process::Output) -> String {
    assert_eq!(output.status.code(), Some(2));
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn an_isolated_chip_is_withdrawn_and_left_alone_until_it_is_released() {
    let node = node("a5");
    let kubelet = Kubelet::new(&node);
    let agent = kubelet.recover(PROMPT);
    assert!(agent.ask(&["isolate", "npu2", "--reason", "wrong sums"]).contains("wrong sums"));
    assert!(agent.ask(&["isolate", "npu2"]).contains("isolated already"));
    fault(&node, "npu2", "never");
    drop(agent);
    node.sim("reboot");
    let agent = kubelet.recover(PROMPT);
    agent.wait_for_faults(&["npu2 isolated device:ISOLATED/isolate ascend:8C1FA006/reset"]);
    node.pass(20);
    assert_eq!(node.resets(), [""; 0]);
    node.sim("clear npu2");
    agent.wait_for_faults(&["npu2 isolated device:ISOLATED/isolate"]);
    let plugin = kubelet.plugin("npu", kubelet.registrations().len());
    plugin.wait_for_unhealthy(&["npu-2"]);
    agent.ask(&["release", "npu2"]);
    plugin.wait_for_unhealthy(&[]);
}

#[test]
fn an_operators_reset_waits_for_the_group_costs_no_budget_and_can_be_called_off() {
    let node = node("910a");
    node.sim("busy npu0 1");
    let agent = unfenced(&node, "");
    agent.ask(&["reset", "npu2", "--reason", "new firmware"]);
    agent.wait_until_waiting("npu2", "to leave npu0");
    agent.ask(&["release", "npu2"]);
    agent.ask(&["reset", "npu5"]);
    node.sim("busy npu0 0");
    agent.wait_for_steps(&["recovering", "reset", "recovered"]);
    node.pass(10);
    wait_for_resets(&node, &["in-band 4,5,6,7 with 0"]);
    assert_eq!((agent.faults(), &agent.device("npu5")["reset_attempts"]), (vec![], &0.into()));
}

#[test]
fn only_the_mode_recover_resets_and_only_devices_that_there_are() {
    let node = node("910b");
    let agent = node.watched();
    assert!(refusal(agent.command(&["reset", "npu1"])).contains("only in the mode recover"));
    for verb in ["isolate", "reset", "explain"] {
        assert!(refusal(agent.command(&[verb, "npu9"])).contains("this node has npu0, npu1"));
    }
}

#[test]
fn explain_says_what_a_device_waits_on_and_what_a_code_means() {
    let node = node("910a");
    node.sim("busy npu0 1");
    let agent = unfenced(&node, "[faults]\n'ascend:8C1FA006' = { level = 'reset-idle' }");
    fault(&node, "npu1", "reset");
    agent.wait_until_waiting("npu1", "to leave npu0");
    let text = agent.ask(&["explain", "0000:c2:00.0"]);
    for part in ["npu1 is faulty", "to leave npu0", "chipmedic kills none", "reset group  npu0-3", "raised"] {
        assert!(text.contains(part), "{part}: {text}");
    }
    assert!(agent.ask(&["status"]).contains("npu1  waiting on process"));
    let json = |subject| serde_json::from_str::<Value>(&agent.ask(&["explain", subject, "--json"])).unwrap();
    let device = json("npu1");
    assert_eq!(
        (&device["waiting_kind"], &device["events"][0]["event"]),
        (&json!("process"), &json!("raised"))
    );
    assert_eq!(json("ascend:8c1fa006")["level"], "reset-idle");

    drop(agent);
    let alone = |code| chipmedic().arg("--sim").arg(node.dir()).args(["explain", code]).output().unwrap();
    let text = String::from_utf8(alone("ascend:80E18005").stdout).unwrap();
    assert!(text.contains("(reset)") && text.contains("isolate at 3 times in 24h"), "{text}");
    assert!(refusal(alone("xyz:1")).contains("family \"xyz\""));
}

#[test]
fn a_recovery_that_cannot_work_is_refused_at_the_start() {
    let (npus, gpus) = (node("910b"), Node::h100());
    for (node, mode, config, cause) in [
        (&npus, "recover", "[nvsentinel]", "would both repair"),
        (&npus, "recover", "[recovery]\npolicy = 'jobs'", "add [mindcluster]"),
        (
            &npus,
            "recover",
            "[recovery]\n\nattempts = 0",
            "config.toml:3: this must be a number from 1 to 255",
        ),
        (&npus, "recover", "[recovery.waits]\nsettle = 30", "config.toml:2: a duration needs quotes"),
        (&npus, "protect", "", "needs the mode recover"),
        (&gpus, "recover", "[nvsentinel]", "would both repair"),
    ] {
        let mut command = Kubelet::run_command_for(node, mode, config);
        let said = refusal(command.arg("--unfenced").env("CHIPMEDIC_SIM", node.dir()).output().unwrap());
        assert!(said.contains(cause), "{said}");
    }
}
