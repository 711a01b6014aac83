//! Questions with `--node`, as far as they need no cluster. `chart/readers.rs` has the real one.

use std::{io::Write, process::Stdio};

use serde_json::{Value, json};

use super::{
    assert_told,
    gateway::{Fleet, in_pod, node_object},
    told,
};
use crate::{
    reports::{bundle, unpack},
    support::{Node, becomes, binary, chipmedic},
};

fn answer(node: &Node, input: &str) -> (i32, String) {
    let mut command = chipmedic();
    command.arg("--sim").arg(node.dir()).arg("answer");
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let _ = child.stdin.take().unwrap().write_all(format!("{input}\n").as_bytes());
    told(child.wait_with_output().unwrap())
}

#[test]
fn the_command_in_the_pod_answers_questions_and_changes_nothing() {
    let node = Node::new("--node h100 --no-dcgm");
    let agent = node.watched();
    // The serial numbers are the last of the status to arrive.
    becomes(|| agent.device("gpu3")["serial"].is_string(), true);
    let (code, text) = answer(&node, r#"["Status", {"Explain": {"device": "gpu3"}}]"#);
    let replies: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!((code, &replies[0]["Status"]), (0, &agent.status()));
    assert_eq!(replies[1]["Device"]["name"], "gpu3");
    // A watch ends with the input.
    assert_told(answer(&node, r#"["Watch"]"#), 0, "gpu3");

    let before = agent.events();
    let on_gpu = json!({"device": "gpu3", "reason": ""});
    for request in [
        json!({"Isolate": on_gpu}),
        json!({"Release": on_gpu}),
        json!({"Reset": on_gpu}),
        json!({"Pause": {"length": {"secs": 60, "nanos": 0}, "reason": ""}}),
        json!("Resume"),
        json!({"Test": {"devices": ["gpu3"], "order": {"length": null, "is_unfenced": true}}}),
    ] {
        assert_told(answer(&node, &json!(["Status", request]).to_string()), 2, "only questions are answered");
    }
    assert_told(answer(&node, &format!("[\"Status\"]\n{}", json!([{"Isolate": on_gpu}]))), 0, "healthy");
    assert_told(answer(&node, &json!(vec!["Status"; 9]).to_string()), 2, "at most 8");
    assert_told(answer(&node, &" ".repeat(70_000)), 2, "longer than 64 KiB");
    assert_told(answer(&node, r#"["Shell"]"#), 2, "of another release");
    assert_eq!(agent.events(), before);
}

fn add_script(fleet: &mut Fleet, name: &str, script: &str) {
    fleet.add(name, ["/bin/sh", "-c", script].map(Into::into).into());
}

/// Nodes that cannot answer, each with what is said of it.
fn add_troubled(fleet: &mut Fleet, without_agent: &Node) -> [(&'static str, &'static str); 8] {
    fleet.nodes.push(json!({"metadata": {"name": "bare"}, "status": {"capacity": {"nvidia.com/gpu": "8"}}}));
    let mut dead = node_object("dead", &in_pod("dead"));
    dead["status"] =
        json!({"conditions": [{"type": "Ready", "status": "Unknown", "reason": "NodeStatusUnknown"}]});
    fleet.nodes.extend([
        dead,
        node_object("earlier", &Value::Null),
        node_object("forged", &in_pod("../../other/pods/x")),
        node_object("gone", &in_pod("gone")),
        node_object("host", &json!("host")),
    ]);
    fleet.add("rolled-back", vec![binary().into(), "unknown-there".into()]);
    fleet.add_agent("stopped", without_agent);
    [
        ("bare", "no agent reports on it"),
        ("dead", "Kubernetes has lost the node"),
        ("earlier", "its agent is of an earlier release"),
        ("forged", "its agent's summary has no valid name"),
        ("gone", "its agent's pod is gone"),
        ("host", "its agent runs outside a pod"),
        ("rolled-back", "its agent is of an earlier release"),
        ("stopped", "its agent does not answer: no agent is running"),
    ]
}

#[test]
fn a_question_that_gets_no_answer_says_why() {
    let (mut fleet, node) = (Fleet::default(), Node::new("--node h100 --no-dcgm"));
    let troubles = add_troubled(&mut fleet, &node);
    add_script(&mut fleet, "mute", "read a; read b");
    add_script(&mut fleet, "rude", r#"printf '%s\n' '{"Failed": "a\u001b[2Jb"}'"#);
    let gateway = fleet.serve();
    let run = |words: &str| told(gateway.command(words).output().unwrap());
    for (name, cause) in troubles {
        assert_told(run(&format!("status --node {name}")), 1, &format!("{name}: {cause}"));
    }
    assert_told(run("events --follow --node mute --timeout 1s"), 1, "mute: no answer within 1s");
    assert_told(run("incidents --node rude"), 1, "a [2Jb");
    assert_told(run("explain gpu0 --node other"), 2, "other: the cluster has no such node");
    assert_told(run("explain xid:79 --node dead"), 1, "lost the node");
    assert_told(run("status --watch --node host"), 1, "outside a pod");
}

#[test]
fn a_reply_of_tens_of_megabytes_arrives_whole() {
    let node = Node::new("--node h100 --no-dcgm");
    let mut status = node.watched().status();
    status["version"] = "0123456789".repeat(4_000_000).into();
    let reply = node.write("reply", format!("{}\n", json!({"Status": status})));
    let mut fleet = Fleet::default();
    add_script(&mut fleet, "large", &format!("/bin/cat {}", reply.display()));
    let output = fleet.serve().command("status --json --node large").output().unwrap();
    assert!(serde_json::from_slice::<Value>(&output.stdout).unwrap() == status);
}

#[test]
fn the_fleets_history_has_each_agents_incidents_and_names_the_nodes_that_did_not_answer() {
    let [well, struck, without_agent] =
        ["910b", "h100 --no-dcgm", "910b"].map(|model| Node::new(&format!("--node {model}")));
    let agents = [well.watched(), struck.watched()];
    struck.sim("fault gpu3 xid:62");
    agents[1].wait_for_faults(&["gpu3 faulty xid:62/reset"]);
    let mut fleet = Fleet::default();
    fleet.add_agent("well", &well);
    fleet.add_agent("struck", &struck);
    fleet.nodes.push(json!({"metadata": {"name": "cpu-only"}}));
    let troubles = add_troubled(&mut fleet, &without_agent);
    let output = fleet.serve().command("fleet --since 30d --json").output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    let history: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(json!([history["nodes"], history["accelerators"], history["faults"]]), json!([2, 16, 1]));
    assert_eq!(history["offenders"][0]["node"], "struck");
    let unanswered = history["unanswered"].as_array().unwrap();
    assert_eq!(unanswered.len(), troubles.len());
    for (it, (name, cause)) in unanswered.iter().zip(troubles) {
        assert!(it["node"] == name && it["cause"].as_str().unwrap().starts_with(cause), "{it}");
    }
}

/// Each pod waits for the other, so asking one at a time would get no answer from the first.
#[test]
fn nodes_are_asked_side_by_side() {
    let node = Node::new("--node h100 --no-dcgm");
    let (_agent, mut fleet, meeting) = (node.watched(), Fleet::default(), node.path("meeting"));
    assert!(std::process::Command::new("mkfifo").arg(&meeting).status().unwrap().success());
    for (name, direction) in [("a", '<'), ("b", '>')] {
        let (meeting, binary, dir) = (meeting.display(), binary(), node.dir());
        add_script(&mut fleet, name, &format!(": {direction} {meeting}; exec {binary:?} --sim {dir:?} $0"));
    }
    let output = fleet.serve().command("fleet --since 30d --json").output().unwrap();
    let history: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(json!([history["nodes"], history["unanswered"]]), json!([2, []]));
}

#[test]
fn the_http_port_tells_no_reason_and_no_serial_number() {
    for (model, device, code) in [("h100 --no-dcgm", "gpu", "xid:62"), ("910b", "npu", crate::support::L5)] {
        let node = Node::new(&format!("--node {model}"));
        let agent = node.watched();
        node.sim(&format!("fault {device}1 {code}"));
        crate::support::becomes(|| agent.faults().len(), 1);
        agent.ask(&["isolate", &format!("{device}2"), "--reason", "confidential isolation"]);
        agent.ask(&["pause", "--reason", "confidential pause"]);
        let mut secrets = vec!["confidential".to_owned()];
        for incident in agent.incidents(&[]) {
            secrets.extend(
                ["message", "serial"].iter().filter_map(|key| incident[key].as_str()).map(String::from),
            );
        }
        assert!(agent.get("/metrics").1.contains("device:ISOLATED"));
        for path in ["/metrics", "/healthz", "/readyz", "/", "/status", "/events", "/incidents", "/report"] {
            let (code, body) = agent.get(path);
            assert_eq!(code == 404, !["/metrics", "/healthz", "/readyz"].contains(&path), "{path}");
            assert_eq!(secrets.iter().find(|it| body.contains(*it)), None, "{path}");
        }
    }
}

#[test]
fn a_report_comes_from_a_node_with_its_whole_bundle() {
    let (mut fleet, node) = (Fleet::default(), Node::new("--node h100 --no-dcgm"));
    let agent = node.start("[evidence]\ncommand = ['/bin/sh', '-c', 'head -c 3000000 /dev/urandom >dump']");
    agent.wait_until_seeing();
    node.sim("fault gpu3 xid:62");
    becomes(|| agent.ask(&["report", "gpu3"]).contains("exited with 0"), true);
    let here = bundle(&node, &agent, "gpu3");
    fleet.add_agent("far", &node);
    let path = node.path("far.tar.gz");
    let gateway = fleet.serve();
    let mut command = gateway.command("report gpu3 --node far --bundle");
    assert_told(told(command.arg(&path).output().unwrap()), 0, "] NVRM: Xid (PCI:0000:5d:00): 62");
    let (name, dump) = here.iter().find(|(name, _)| name.ends_with("/dump")).unwrap();
    assert!(dump.len() == 3_000_000 && unpack(&path)[name] == *dump);
}
