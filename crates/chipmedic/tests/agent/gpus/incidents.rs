//! The record of each incident, through the real binary.

use serde_json::{Value, json};

use super::{driver_only, h100, recovering, wait_for_return, wait_for_state};
use crate::support::becomes;

#[test]
fn an_incident_runs_from_the_fault_over_a_kill_to_the_test_and_every_event_has_its_id() {
    let node = h100("--no-dcgm");
    node.sim("busy gpu3 1");
    let agent = recovering(&node, "");
    node.sim("fault gpu3 xid:119");
    agent.wait_until_waiting("gpu3", "process");
    assert_eq!(agent.incident_briefs(), ["1 gpu3 xid:119 open"]);
    drop(agent);
    let agent = recovering(&node, "");
    node.sim("busy gpu3 0");
    wait_for_return(&node, &agent, &["gpu3"]);

    assert_eq!(agent.incident_briefs(), ["1 gpu3 xid:119 reset"]);
    let incident = &agent.incidents(&[])[0];
    assert_eq!(
        (&incident["node"], &incident["board"]),
        (&agent.status()["node"], &agent.device("gpu3")["id"])
    );
    assert_eq!((&incident["kind"], &incident["test"]["outcome"]), (&json!("fault"), &json!("passed")));
    let time = |value: &Value| value.as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    let [outage] = &incident["outages"].as_array().unwrap()[..] else { panic!("{incident}") };
    let length = time(&outage["until"]).duration_since(time(&outage["from"])).as_secs();
    assert_eq!((&outage["until"], &incident["out_of_service_seconds"]), (&incident["ended"], &json!(length)));
    let mut events = agent.events();
    events.retain(|it| it["device"] == "gpu3");
    assert!(events.iter().all(|it| it["incident"] == 1), "{events:?}");
    events.retain(|it| !it["group"].is_null());
    let messages = |list: &[Value]| list.iter().map(|it| it["message"].clone()).collect::<Vec<_>>();
    assert_eq!(messages(incident["actions"].as_array().unwrap()), messages(&events));
    assert!(agent.ask(&["incidents"]).contains("reset, test passed"));
    assert!(agent.ask(&["explain", "gpu3"]).contains("reset, test passed"));
}

#[test]
fn incidents_follow_the_board_and_since_keeps_what_was_open_then() {
    let node = driver_only();
    let agent = node.watched();
    let old = agent.device("gpu3")["id"].as_str().unwrap().to_owned();
    node.sim("fault gpu3 xid:119");
    wait_for_state(&agent, "gpu3", "faulty");
    agent.ask(&["isolate", "gpu5", "--reason", "a\u{1b}[31m doubt"]);
    node.sim("plug gpu3 --uuid GPU-11111111-2222-3333-4444-555555555555");
    wait_for_state(&agent, "gpu3", "healthy");
    let then = jiff::Timestamp::now().to_string();
    node.sim("fault gpu3 xid:109");
    let all = ["1 gpu3 xid:119 replaced", "2 gpu5 device:ISOLATED needs-person", "3 gpu3 xid:109 open"];
    becomes(|| agent.incident_briefs(), all);

    let ids =
        |arguments: &[&str]| Value::from_iter(agent.incidents(arguments).iter().map(|it| it["id"].clone()));
    assert_eq!([ids(&["gpu3"]), ids(&[&old]), ids(&["gpu0"])], [json!([3]), json!([1]), json!([])]);
    assert_eq!([ids(&["--since", &then]), ids(&["--since", "1d"])], [json!([2, 3]), json!([1, 2, 3])]);
    assert_eq!(agent.incidents(&["gpu5"])[0]["kind"], "order");
    assert_eq!(agent.command(&["incidents", "gpu99"]).status.code(), Some(2));
    let recent = agent.ask(&["events", "--since", &then]);
    assert!(recent.contains("xid:109") && !recent.contains("xid:119"), "{recent}");

    // So it is with a board that was replaced under a release that kept no evidence.
    drop(agent);
    std::fs::remove_dir_all(node.state_dir().join("evidence")).unwrap();
    let agent = node.watched();
    assert_eq!(agent.incidents(&[&old])[0]["id"], 1);
    let ticket = agent.ask(&["report", &old]);
    assert!(ticket.contains("xid:119") && !ticket.contains("xid:109"), "{ticket}");
}

#[test]
fn a_switchs_incident_counts_every_gpu_that_it_keeps_out_but_one_with_an_incident_of_its_own() {
    let node = driver_only();
    let agent = node.watched();
    agent.ask(&["isolate", "gpu5"]);
    node.sim("fault nvswitch0 sxid:24007");
    wait_for_state(&agent, "gpu0", "faulty");
    let out = |it: &Value| it["outages"].as_array().unwrap().len();
    assert_eq!(agent.incidents(&[]).iter().map(out).collect::<Vec<_>>(), [1, 7]);
}

#[test]
fn a_new_board_does_not_inherit_the_xid_that_dcgm_goes_on_repeating_for_its_slot() {
    let node = crate::support::Node::h100();
    let agent = node.watched();
    node.sim("fault gpu7 xid:79");
    becomes(|| agent.device("gpu7")["faults"][0]["sources"].to_string().contains("dcgm"), true);
    node.checked_again();
    node.sim("unplug gpu7");
    node.sim("plug gpu7 --uuid GPU-77777777-2222-3333-4444-555555555555");
    becomes(|| agent.incidents(&[])[0]["outcome"].take(), "replaced");
    (0..3).for_each(|_| node.checked_again());
    assert_eq!(agent.incidents(&["gpu7"]), [Value::Null; 0]);
}
