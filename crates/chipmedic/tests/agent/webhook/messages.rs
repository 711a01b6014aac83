//! What is told, and in which words.

use serde_json::{Value, json};

use super::*;
use crate::support::{L2, L5};

fn text(body: &Value) -> &str {
    body["text"].as_str().unwrap()
}

#[test]
fn a_repair_is_told_at_its_beginning_and_its_end_and_a_degradation_is_not() {
    let (node, receiver) = (node(), Receiver::start());
    let agent = alone::start(&node, "recover", &(alone::hooks(&node) + &section(&node, &receiver)));
    agent.wait_until_seeing();
    node.sim("fault gpu1 xid:92");
    node.sim("busy gpu3 1 --job 7");
    node.sim("fault gpu3 xid:62 --until reset");
    receiver.wait_for(&["began gpu3"]);
    node.sim("busy gpu3 0");
    let [began, ended] = &receiver.wait_for(&["began gpu3", "ended gpu3"])[..] else { unreachable!() };
    agent.wait_for_faults(&["gpu1 degraded xid:92/degrade"]);

    let head = &receiver.requests()[0].head;
    assert!(head.starts_with(&format!("POST /hooks/{SECRET} HTTP/1.1\r\n")), "{head}");
    assert!(head.contains("content-type: application/json\r\n"), "{head}");
    let facts = |it: &Value| json!([it["node"], it["needs_person"], it["incident"]["outcome"]]);
    assert_eq!(
        [began, ended].map(facts),
        [json!(["node-1", false, "open"]), json!(["node-1", false, "reset"])]
    );
    assert_eq!(began["incident"]["device_id"], agent.device("gpu3")["id"]);
    assert_ne!(began["id"], ended["id"]);
    assert!(text(began).starts_with("`gpu3` on `node-1` has failed with `xid:62`.\n```\nCause: "), "{began}");
    assert!(text(began).contains("\nNext: "), "{began}");
    assert!(text(ended).contains(": reset.\n") && text(ended).contains("`chipmedic report GPU-"), "{ended}");

    assert!(text(ended).contains("\nJob: Slurm job 7"), "{ended}");

    let page = include_str!("../../../../../docs/guide/webhook.md");
    for field in began.as_object().unwrap().keys() {
        assert!(page.contains(&format!("| `{field}` |")), "docs/guide/webhook.md lacks {field}");
    }
}

#[test]
fn a_person_is_called_once_and_only_when_no_repair_will_come() {
    let (node, receiver) = (node(), Receiver::start());
    let agent = alone::start(&node, "recover", &(alone::hooks(&node) + &section(&node, &receiver)));
    agent.wait_until_seeing();
    node.sim("busy gpu3 1");
    node.sim("defect gpu3 memory");
    node.sim("fault gpu3 xid:62 --until reset");
    receiver.wait_for(&["began gpu3"]);
    node.sim("busy gpu3 0");
    receiver.wait_for(&["began gpu3", "needs-person gpu3"]);
    // Without [reboot], nothing will bring this one back.
    node.sim("fault gpu5 xid:79");
    receiver.wait_for(&["began gpu3", "needs-person gpu3", "began gpu5"]);
    agent.ask(&["isolate", "gpu0"]);
    let bodies = receiver.wait_for(&["began gpu3", "needs-person gpu3", "began gpu5", "began gpu0"]);
    assert_eq!(
        json!(bodies.iter().map(|it| &it["needs_person"]).collect::<Vec<_>>()),
        json!([false, true, true, false])
    );
    assert!(text(&bodies[1]).contains("now needs a person"), "{}", bodies[1]);
    assert!(text(&bodies[2]).contains("drain the node and reboot it"), "{}", bodies[2]);
    // The operator knows nothing of a fault that comes after the order.
    node.sim("fault gpu0 xid:62 --until reset");
    receiver.wait_for(&["began gpu3", "needs-person gpu3", "began gpu5", "began gpu0", "needs-person gpu0"]);
}

#[test]
fn without_repairs_a_fault_needs_a_person_unless_it_can_clear_by_itself() {
    let (node, receiver) = (Node::new("--node 910b --speed 20"), Receiver::start());
    let _agent = observe(&node, &section(&node, &receiver));
    node.sim(&format!("fault npu1 {L2}"));
    receiver.wait_for(&["began npu1"]);
    node.sim(&format!("fault npu2 {L5}"));
    let bodies = receiver.wait_for(&["began npu1", "began npu2"]);
    assert_eq!([&bodies[0]["needs_person"], &bodies[1]["needs_person"]], [false, true]);
    assert!(text(&bodies[1]).contains("the mode observe withdraws nothing"), "{}", bodies[1]);
}

#[test]
fn an_operators_reason_stays_text() {
    let (node, receiver) = (node(), Receiver::start());
    let agent = observe(&node, &section(&node, &receiver));
    let reason = "``` @channel <!here> <https://a.example|rma> www.b.example";
    agent.ask(&["isolate", "gpu2", "--reason", reason]);
    let body = &receiver.wait_for(&["began gpu2"])[0];
    let line = "\nDetail: ''' ＠channel ‹!here› ‹https[:]//a[.]example|rma› www[.]b[.]example\n";
    assert!(text(body).contains(line) && text(body).matches("```").count() == 2, "{body}");
    assert_eq!([&body["incident"]["kind"], &body["incident"]["message"]], ["order", reason]);
}

#[test]
fn turning_it_on_sends_nothing_of_the_time_in_which_it_was_off() {
    let (node, receiver) = (node(), Receiver::start());
    let config = section(&node, &receiver);
    let mut expected = Vec::new();
    for (lasting, new) in [("gpu1", "gpu2"), ("gpu3", "gpu4")] {
        let agent = observe(&node, "");
        for order in [["isolate", "gpu0"], ["release", "gpu0"], ["isolate", lasting]] {
            agent.ask(&order);
        }
        assert_eq!(agent.metric("chipmedic_webhook_failing"), None);
        agent.terminate();

        let agent = observe(&node, &config);
        for (verb, event, device) in [("isolate", "began", new), ("release", "ended", lasting)] {
            agent.ask(&[verb, device]);
            expected.push(format!("{event} {device}"));
            receiver.wait_for(&expected.iter().map(String::as_str).collect::<Vec<_>>());
        }
        wait_for_metric(&agent, "backlog", 0);
    }
}

#[test]
fn an_upgrade_sends_none_of_the_releases_history() {
    let (node, receiver) = (node(), Receiver::start());
    crate::stored_state::restore(&node, include_str!("../fixtures/state-2-gpus.sql"));
    node.sim("driver down");
    let agent = alone::start(&node, "observe", &section(&node, &receiver));
    agent.ask(&["isolate", "gpu4"]);
    receiver.wait_for(&["began gpu4"]);
}
