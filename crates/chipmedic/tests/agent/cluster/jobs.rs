//! Recovery under a live job.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    launcher::Launcher,
    testbed::{Cluster, NPU},
};
use crate::support::{Agent, L2, L3, L5, Node, becomes, eventually};

const ALL: [u32; 8] = [0, 1, 2, 3, 4, 5, 6, 7];
const RING: &str = "in-band 0,1,2,3,4,5,6,7 with 0";

/// An agent that is killed in each phase in which it is found, if that is asked for.
struct Subject<'a> {
    cluster: &'a Cluster,
    node: &'a Node,
    agent: Option<Agent>,
    waits: &'static str,
    killed_in: Option<BTreeSet<String>>,
}

impl<'a> Subject<'a> {
    fn new(cluster: &'a Cluster, node: &'a Node, waits: &'static str) -> Self {
        cluster.let_plugin_recover();
        let mut subject = Self { cluster, node, agent: None, waits, killed_in: None };
        subject.restart();
        cluster.wait_for_allocatable(NPU, 8);
        subject
    }

    fn restart(&mut self) {
        self.agent = None;
        let config = format!(
            "mode = 'recover'\nlisten = '127.0.0.1:0'\n[mindcluster]\nvolcano = true\n\
             [recovery]\npolicy = 'jobs'\n[recovery.waits]\nsettle = '3s'\nlauncher = '0s'\n{}",
            self.waits
        );
        let path = self.node.write("config.toml", config);
        self.agent = Some(self.cluster.agent(self.node, &["run", "--config", path.to_str().unwrap()]));
    }

    fn agent(&self) -> &Agent {
        self.agent.as_ref().unwrap()
    }

    /// With kills, it holds the phases that would otherwise be too short to be caught.
    fn raise(&self, launcher: &Launcher, chip: &str, code: &str, until: &str) {
        if self.killed_in.is_some() {
            launcher.dawdle();
            self.node.sim("stall dcmi_set_device_reset");
        }
        self.node.sim(&format!("fault {chip} {code} --until {until}"));
    }

    /// Until the launcher has seen this line, the scheduler must see nothing unhealthy.
    fn follow(&mut self, launcher: &Launcher, chip: &str, line: &str) {
        eventually(|| {
            let unhealthy = self.cluster.list("-Unhealthy");
            let (device, seen) = (self.agent().device(chip), launcher.seen());
            assert!(unhealthy.is_empty() || device["state"] == "isolated", "{unhealthy} at {seen:?}");
            let reason = device["waiting_on"].as_str().unwrap_or_default().replace(char::is_numeric, "");
            let phase = format!("{:?} {reason}", seen.last());
            if self.killed_in.as_mut().is_some_and(|phases| phases.insert(phase)) {
                self.restart();
                let was_told_to_stop =
                    |line: &String| line.ends_with("unrecovered") && !line.contains("request");
                if reason.contains("to leave") && seen.last().is_some_and(was_told_to_stop) {
                    launcher.hurry();
                } else if reason.contains("in-band reset") {
                    self.node.sim("stall none");
                }
            }
            seen.iter().any(|seen| seen == line).then_some(()).ok_or(format!("{line} is not in {seen:?}"))
        });
    }

    #[track_caller]
    fn assert_killed_in(&self, phases: &[(&str, &str)]) {
        for (policy, reason) in phases {
            let is_it =
                |phase: &String| phase.contains(&format!(" {policy} unrecovered")) && phase.contains(reason);
            assert!(self.killed_in.iter().flatten().any(is_it), "{policy} {reason}: {:#?}", self.killed_in);
        }
    }
}

fn create_job(cluster: &Cluster, job: &str) {
    let record = json!({"reset.json": r#"{"status": "initialized", "GracefulExit": 1}"#});
    cluster.config_map("default", &format!("reset-config-{job}"), json!({"reset": "true"}), record);
    cluster.config_map("default", &format!("fault-config-{job}"), json!({}), json!({"fault-npus": "{}"}));
}

fn value(cluster: &Cluster, map: &str, key: &str) -> Value {
    serde_json::from_str(cluster.json(&format!("get configmap {map}"))["data"][key].as_str().unwrap())
        .unwrap()
}

#[test]
#[ignore = "needs the test bed"]
fn cluster_an_l2_an_l3_and_an_l5_end_recovered_in_place_with_or_without_kills() {
    let (cluster, node) = (Cluster::up(), Node::new("--node 910b --reset-time 3s"));
    let mut subject = Subject::new(&cluster, &node, "retry = '1h'\nself_healing = '1h'");
    create_job(&cluster, "train");
    let launcher = Launcher::start(&cluster, &node, "train", "train-1", &ALL);

    let mut expected = Vec::new();
    for (first, chip, killed_in) in [(1, "npu3", None), (4, "npu6", Some(BTreeSet::new()))] {
        subject.killed_in = killed_in;
        let ladder = [(L2, "cleared", "restart_request"), (L3, "idle", "restart"), (L5, "reset", "reset")];
        for ((code, until, policy), count) in ladder.into_iter().zip(first..) {
            subject.raise(&launcher, chip, code, until);
            expected.extend(["unrecovered", "recovered"].map(|status| format!("{count} {policy} {status}")));
            subject.follow(&launcher, chip, &expected[expected.len() - 2]);
            if code == L2 {
                subject.agent().wait_until_waiting(chip, "to clear");
                subject.follow(&launcher, chip, &expected[expected.len() - 2]);
                becomes(|| cluster.list("-Fault").contains("RestartRequest"), true);
                node.sim(&format!("clear {chip}"));
            }
            subject.follow(&launcher, chip, &expected[expected.len() - 1]);
            launcher.wait_for_workers("1");
        }
    }
    assert_eq!((launcher.seen(), node.resets()), (expected, vec![RING.to_owned(); 2]));
    subject.assert_killed_in(&[
        ("restart_request", "to clear"),
        ("restart", "to leave"),
        ("reset", "to leave"),
    ]);
    subject.assert_killed_in(&[("reset", "in-band reset"), ("reset", "to boot"), ("reset", "to settle")]);
    launcher.assert_never_rescheduled();
    cluster.wait_for_allocatable(NPU, 8);

    let record = value(&cluster, "reset-config-train", "reset.json");
    let entry = json!({"RankId": 14, "LogicId": 6, "Status": "recovered", "Policy": "reset",
        "InitialPolicy": "reset", "ErrorCode": [], "ErrorCodeHex": "8C1FA006"});
    assert_eq!((&record["RankList"][6], &record["GracefulExit"]), (&entry, &json!(1)));
    assert_eq!(
        value(&cluster, "fault-config-train", "fault-npus")["FaultRank"],
        json!([8, 9, 10, 11, 12, 13, 14, 15])
    );
}

#[test]
#[ignore = "needs the test bed"]
fn cluster_a_lasting_fault_climbs_the_whole_ladder_to_failed_with_or_without_kills() {
    let (cluster, node) = (Cluster::up(), Node::new("--node 910b --reset-time 3s"));
    let mut subject = Subject::new(&cluster, &node, "retry = '3s'\nself_healing = '3s'");
    create_job(&cluster, "train");
    for (count, chip, killed_in) in [(1, 2, None), (2, 5, Some(BTreeSet::new()))] {
        let launcher = Launcher::start(&cluster, &node, "train", &format!("train-{count}"), &ALL);
        let (name, ladder) = (format!("npu{chip}"), ["restart_request", "restart", "reset"]);
        subject.killed_in = killed_in;
        subject.raise(&launcher, &name, L2, "never");
        let mut expected = ladder.map(|policy| format!("{count} {policy} unrecovered")).to_vec();
        expected.push(format!("{count} isolate failed"));
        subject.follow(&launcher, &name, &expected[3]);
        assert_eq!((launcher.seen(), node.resets()), (expected, vec![RING.to_owned(); count]));
        cluster.wait_for_list("-Unhealthy", &chip.to_string());
        assert_eq!(subject.agent().device(&name)["state"], "isolated");
        assert_eq!(
            value(&cluster, "reset-config-train", "reset.json")["RankList"][0]["InitialPolicy"],
            ladder[0]
        );

        // The job's next pod must not inherit the failure.
        launcher.end();
        node.sim(&format!("clear {name}"));
        cluster.wait_for_list("", "0,1,2,3,4,5,6,7");
        cluster.wait_for_allocatable(NPU, 8);
    }
    subject.assert_killed_in(&[
        ("restart_request", "to clear"),
        ("restart", "to leave"),
        ("restart", "to clear"),
    ]);
    subject.assert_killed_in(&[
        ("reset", "in-band reset"),
        ("reset", "to boot"),
        ("reset", "a clean reading"),
    ]);
}

#[test]
#[ignore = "needs the test bed"]
fn cluster_a_job_that_cannot_be_recovered_is_told_so_and_nothing_is_reset() {
    let (cluster, node) = (Cluster::up(), Node::new("--node 910b-infer-hccs"));
    let subject = Subject::new(&cluster, &node, "retry = '1h'\ndrain = '8s'\nidle = '24h'");
    let has_failed = |job: &str, cause: &str| {
        becomes(
            || value(&cluster, &format!("reset-config-{job}"), "reset.json")["RankList"][0]["Status"].clone(),
            "failed",
        );
        becomes(|| subject.agent().ask(&["events"]).contains(cause), true);
    };
    ["a", "b", "c", "d"].iter().for_each(|job| create_job(&cluster, job));
    let [_a, b, _c, d, _e] = [("a", 0), ("b", 1), ("c", 2), ("d", 3), ("e", 4)]
        .map(|(job, chip)| Launcher::start(&cluster, &node, job, job, &[chip]));

    node.sim(&format!("fault npu0 {L5}"));
    has_failed("a", "a reset would take down pod default/");
    node.sim("clear npu0");

    b.dawdle();
    node.sim(&format!("fault npu1 {L3}"));
    has_failed("b", "its processes did not leave in time");

    let theirs =
        json!({"RankList": [{"RankId": -1, "Status": "unrecovered", "Policy": "restart"}], "UpdateTime": 1});
    cluster.config_map(
        "default",
        "reset-config-c",
        json!({"reset": "true"}),
        json!({"reset.json": theirs.to_string()}),
    );
    node.sim(&format!("fault npu2 {L2}"));
    has_failed("c", "a fault on another node too");

    node.sim(&format!("fault npu3 {L2}"));
    becomes(|| d.seen(), ["1 restart_request unrecovered"]);
    d.end();
    has_failed("d", "it has ended or moved");

    node.sim(&format!("fault npu4 {L2}"));
    becomes(|| subject.agent().ask(&["events"]).contains("it has no ConfigMap reset-config-e"), true);
    cluster.wait_for_list("-Unhealthy", "1,2,3,4");
    assert_eq!(node.resets(), [""; 0]);
}
