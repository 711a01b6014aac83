//! What a release stored must open whole in every later one. Add a fixture for each format version,
//! and never change one.

use std::fs;

use crate::support::{Connector, Monitor, Node, becomes};

/// Gives the node this state, as if it were from the present boot.
pub fn restore(node: &Node, sql: &str) {
    node.write("node/boot_id", "the-boot-of-the-fixture\n");
    fs::create_dir(node.state_dir()).unwrap();
    rusqlite::Connection::open(node.state_dir().join("state.db")).unwrap().execute_batch(sql).unwrap();
}

#[test]
fn format_1_opens_with_its_devices_faults_history_and_deliveries() {
    let node = Node::h100();
    restore(&node, include_str!("fixtures/state-1.sql"));
    node.sim("driver down");
    let agent = node.start("");
    assert_eq!(
        agent.faults(),
        [
            "gpu1 faulty xid:149/reset",
            "gpu3 faulty xid:48/reset",
            "gpu4 faulty dcgm:ROW_REMAP_FAILURE/retire",
        ]
    );
    assert_eq!(agent.device("gpu0")["id"], node.metadata()["gpus"][0]["uuid"]);
    let mut kinds: Vec<String> =
        agent.events().iter().map(|event| event["event"].as_str().unwrap().to_owned()).collect();
    kinds.sort();
    kinds.dedup();
    assert_eq!(kinds, ["blind", "ended", "gap", "raised", "rebooted", "regraded", "released", "seeing"]);
    drop(agent);

    // Only the record of what was delivered knows that this code was sent.
    node.sim("driver ok");
    node.sim("set gpu4 392 1");
    let connector = Connector::new(&node);
    let _agent = Monitor::new(&node).start();
    becomes(|| connector.briefs().contains(&"Mem GPU=4 ok ROW_REMAP_FAILURE".to_owned()), true);
}

#[test]
fn format_2_opens_with_its_reset_its_job_its_budget_and_their_history() {
    let node = Node::new("--node 910b");
    restore(&node, include_str!("fixtures/state-2.sql"));
    node.sim("driver down");
    let agent = node.start("");
    let state = |name: &str| agent.device(name);
    assert_eq!(
        (&state("npu0")["state"], &state("npu0")["waiting_kind"]),
        (&"recovering".into(), &"boot".into())
    );
    assert_eq!(["npu0", "npu2", "npu5"].map(|name| state(name)["reset_attempts"].clone()), [0, 1, 1]);
    let history = agent.ask(&["events"]);
    for part in [
        "pod default/train-1 is asked to repeat its request",
        "in-band reset of npu0-7",
        "device:REPAIR_FAILED",
        // This agent only observes.
        "pod default/train-2 cannot be recovered in place",
    ] {
        assert!(history.contains(part), "{part} is not in {history}");
    }
}
