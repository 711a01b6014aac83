//! An operator's day: `status --watch`, `config`, and grades that change under a running agent.

use std::{
    fs::{self, File},
    os::unix::fs::symlink,
    process::{Child, Output},
};

use serde_json::{Value, json};

use crate::support::{Agent, Node, becomes, chipmedic, eventually};

const STALE: &str = "chipmedic_config_stale";

struct Watcher(Child);

impl Drop for Watcher {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn config(node: &Node, words: &[&str], text: &str) -> Output {
    let file = node.write("new.toml", text);
    chipmedic().arg("config").args(words).arg("--config").arg(file).output().unwrap()
}

fn said(bytes: &[u8]) -> &str {
    std::str::from_utf8(bytes).unwrap()
}

#[test]
fn a_watch_waits_for_an_agent_shows_each_change_and_outlives_a_restart() {
    let node = Node::h100();
    let mut command = chipmedic();
    command.args(["status", "--watch", "--json", "--sim"]).arg(node.dir());
    command.stdout(File::create(node.path("seen")).unwrap()).stderr(File::create(node.path("said")).unwrap());
    let _watcher = Watcher(command.spawn().unwrap());
    let waits = || fs::read_to_string(node.path("said")).unwrap().matches("waiting: ").count();
    let gpu3 = || {
        let seen = fs::read_to_string(node.path("seen")).unwrap();
        let status: Value = serde_json::from_str(seen.lines().last()?).ok()?;
        let gpu3 = status["devices"].as_array()?.iter().find(|device| device["name"] == "gpu3")?;
        Some(gpu3["state"].as_str()?.to_owned())
    };
    becomes(waits, 1);

    let agent = node.watched();
    becomes(gpu3, Some("healthy".to_owned()));
    node.sim("fault gpu3 xid:48");
    becomes(gpu3, Some("faulty".to_owned()));
    drop(agent);
    becomes(waits, 2);

    node.watched().ask(&["isolate", "gpu3"]);
    let _agent = node.watched();
    becomes(gpu3, Some("isolated".to_owned()));
}

#[test]
fn a_new_grade_reaches_a_standing_fault_and_goes_with_its_line() {
    let node = Node::h100();
    let agent = node.watched();
    node.sim("fault gpu3 xid:48");
    agent.wait_for_faults(&["gpu3 faulty xid:48/reset"]);
    // The process that reads the counters has ended by then.
    crate::reports::captured(&agent, "gpu3", "fault");
    let probes = agent.probes();

    node.write("config.toml", "[faults]\n'xid:48' = { level = 'reboot' }");
    agent.wait_for_faults(&["gpu3 faulty xid:48/reboot"]);
    node.write("config.toml", "mode = 'observe'");
    agent.wait_for_faults(&["gpu3 faulty xid:48/reset"]);
    assert_eq!(agent.probes(), probes);
}

#[test]
fn a_file_that_is_wrong_empty_or_gone_changes_no_grade_and_is_shown() {
    let node = Node::h100();
    let good = "[faults]\n'xid:48' = { level = 'note' }";
    let agent = node.start(good);
    agent.wait_until_seeing();
    let level = || {
        serde_json::from_str::<Value>(&agent.ask(&["explain", "xid:48", "--json"])).unwrap()["level"].take()
    };
    let complains = |words: &str| {
        eventually(|| match agent.status()["config"]["error"].take() {
            Value::String(error) if error.contains(words) => Ok(()),
            other => Err(format!("{words:?}, not {other}")),
        });
        assert_eq!((level(), agent.metric(STALE)), (json!("note"), Some(1.0)));
    };
    node.write("config.toml", "[faults]\n'xid:48' = { levle = 'reset' }");
    complains("config.toml:2: unknown field `levle`; did you mean `level`?");
    node.write("config.toml", "");
    complains("the file is empty");
    fs::remove_file(node.path("config.toml")).unwrap();
    complains("No such file");

    node.write("config.toml", format!("boot_grace = '1m'\n{good}"));
    becomes(|| agent.status()["config"]["needs_restart"].take(), json!(["boot_grace"]));
    node.write("config.toml", good);
    becomes(|| agent.status()["config"]["needs_restart"].take(), json!([]));
    assert_eq!(agent.metric(STALE), Some(0.0));
}

#[test]
fn a_mounted_config_map_is_followed_through_its_links() {
    let node = Node::h100();
    let publish = |version: &str, level: &str| {
        fs::create_dir(node.path(version)).unwrap();
        node.write(&format!("{version}/config.toml"), format!("faults.'xid:13'.level = '{level}'"));
        symlink(version, node.path("..draft")).unwrap();
        fs::rename(node.path("..draft"), node.path("..data")).unwrap();
    };
    publish("..1", "degrade");
    symlink("..data/config.toml", node.path("mounted.toml")).unwrap();
    let mut command = chipmedic();
    command.args(["run", "--listen", "127.0.0.1:0", "--config"]).arg(node.path("mounted.toml"));
    let agent = Agent::spawn(&mut command, &node);
    agent.wait_until_seeing();
    node.sim("fault gpu3 xid:13");
    agent.wait_for_faults(&["gpu3 degraded xid:13/degrade"]);
    publish("..2", "retire");
    agent.wait_for_faults(&["gpu3 faulty xid:13/retire"]);
}

#[test]
fn config_check_refuses_what_run_would_and_needs_no_hardware() {
    let node = Node::h100();
    let valid = config(&node, &["check"], "mode = 'protect'\n[hooks]\nwithdraw = ['true']");
    assert!(
        valid.status.success() && said(&valid.stdout).contains("valid for the mode protect"),
        "{valid:?}"
    );
    for (flags, text, cause) in [
        (
            &["check"][..],
            "\n[kubernetes]\nrepot = true",
            "new.toml:3: unknown field `repot`; did you mean `report`?",
        ),
        (&["check", "--mode", "recover"], "[nvsentinel]", "would both repair this node"),
        (&["show"], "[nvml]\ndeadline = '0s'", "new.toml:2: "),
    ] {
        let refusal = config(&node, flags, text);
        assert!(refusal.status.code() == Some(2) && said(&refusal.stderr).contains(cause), "{refusal:?}");
    }
    let report: Value =
        serde_json::from_slice(&config(&node, &["check", "--json"], "mod = 1").stdout).unwrap();
    assert_eq!(report["valid"], false);
}

#[test]
fn what_config_show_prints_starts_an_agent() {
    let node = Node::h100();
    let text = "[recovery]\nattempts = 5\n[faults]\n'xid:13' = { level = 'degrade' }";
    let shown: Value = serde_json::from_slice(&config(&node, &["show", "--json"], text).stdout).unwrap();
    assert_eq!(json!([shown["recovery"]["attempts"], shown["recovery"]["window"]]), json!([5, "6h"]));

    let agent = node.start(said(&config(&node, &["show"], text).stdout));
    agent.wait_until_seeing();
    node.sim("fault gpu3 xid:13");
    agent.wait_for_faults(&["gpu3 degraded xid:13/degrade"]);
}

#[test]
fn a_file_that_sets_nothing_is_refused_by_the_check_the_reload_and_the_start() {
    let node = Node::h100();
    let agent = node.start("mode = 'protect'");
    agent.wait_until_seeing();
    node.write("config.toml", "# chipmedic's configuration\n");
    becomes(|| agent.metric(STALE), Some(1.0));
    drop(agent);

    for text in ["", " \r\n\t\n", "\u{feff}", "# mode = 'protect'\n  # cut sh", "\0\0\0\0"] {
        let refusal = config(&node, &["check"], text);
        assert_eq!(refusal.status.code(), Some(2), "{text:?}: {refusal:?}");
        let mut run = chipmedic();
        run.args(["run", "--listen", "127.0.0.1:0", "--config"]).arg(node.path("new.toml"));
        assert_eq!(Agent::spawn(&mut run, &node).wait_for_exit().code(), Some(2), "{text:?}");
    }
    assert!(config(&node, &["check"], include_str!("../../../../deploy/deb/config.toml")).status.success());
    assert!(
        chipmedic().args(["config", "check", "--config", "/dev/null"]).output().unwrap().status.success()
    );
}

#[test]
fn thousands_of_unknown_codes_are_graded_and_only_the_first_few_are_looked_up() {
    let node = Node::h100();
    let grades: String = (1000..3000).map(|n| format!("faults.'xid:{n}'.level = 'degrade'\n")).collect();
    let report: Value = serde_json::from_slice(&config(&node, &["check", "--json"], &grades).stdout).unwrap();
    let warnings = report["warnings"].as_array().unwrap();
    assert_eq!(warnings.len(), 11);
    assert!(warnings[10].as_str().unwrap().ends_with("1990 more codes are not in the catalog"));

    let agent = node.watched();
    node.config(&grades);
    becomes(|| agent.ask(&["explain", "xid:2999"]).contains("(degrade)"), true);
}
