//! The wall clock jumps, as the agent and its probes see it.

use jiff::Timestamp;

use super::*;

const YEAR: i64 = 365 * 24 * 3600;

#[test]
fn a_jump_of_the_clock_either_way_ends_no_fault_refills_no_budget_and_holds_up_no_repair() {
    let node = Node::new("--node h100 --speed 5");
    let config =
        "[recovery]\nattempts = 2\n[faults]\n'xid:13' = { ends = '1h' }\n'xid:31' = { ends = '10s' }";
    let start = || shimmed(&node, recover(&node, config));
    let mut agent = start();
    agent.wait_until_seeing();
    node.sim("fault gpu1 xid:13");
    agent.wait_for_faults(&["gpu1 healthy xid:13/note"]);

    for (attempts, offset) in [(1, YEAR), (2, -YEAR)] {
        // Both the repair and the quiet time begin before the jump, and end after it.
        node.sim("busy gpu3 1");
        node.sim("fault gpu3 xid:119");
        agent.wait_until_waiting("gpu3", "to leave gpu3");
        node.sim("fault gpu2 xid:31");
        becomes(|| agent.history().iter().filter(|it| *it == "raised gpu2 xid:31").count() >= attempts, true);
        node.write("clock-offset", offset.to_string());
        node.sim("busy gpu3 0");
        wait_for(&agent, "gpu3", "state", "healthy");
        agent.wait_for_faults(&["gpu1 healthy xid:13/note"]);
        let time: Timestamp = agent.events().pop().unwrap()["time"].as_str().unwrap().parse().unwrap();
        assert!((time.as_second() - Timestamp::now().as_second() - offset).abs() < YEAR / 2, "{time}");
        assert!(agent.ask(&["status"]).contains("xid:13"));

        drop(agent);
        agent = start();
        agent.wait_until_seeing();
        assert_eq!(
            (node.resets().len(), &agent.device("gpu3")["reset_attempts"]),
            (attempts, &attempts.into())
        );
    }
    node.write("clock-offset", YEAR.to_string());
    node.sim("fault gpu3 xid:119");
    wait_for(&agent, "gpu3", "state", "isolated");
    assert_eq!(node.resets().len(), 2);
}
