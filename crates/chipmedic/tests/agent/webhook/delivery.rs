//! Outages, restarts, refusals and storms.

use std::time::Duration;

use super::{
    receiver::{OK, SILENCE, brief},
    *,
};

#[test]
fn messages_outlast_an_outage_and_a_kill_and_keep_their_order_and_their_ids() {
    let (node, receiver) = (node(), Receiver::start());
    receiver.answer(|_| "503 Service Unavailable");
    let config = section(&node, &receiver);
    let agent = observe(&node, &config);
    for (length, order) in (1..).zip([["isolate", "gpu1"], ["isolate", "gpu2"], ["release", "gpu1"]]) {
        agent.ask(&order);
        wait_for_metric(&agent, "backlog", length);
    }
    wait_for_metric(&agent, "failing", 1);
    // The kill may come before this one has a message.
    agent.ask(&["release", "gpu2"]);
    drop(agent);

    receiver.answer(|_| OK);
    let agent = observe(&node, &config);
    let bodies = receiver.wait_for(&["began gpu1", "began gpu2", "ended gpu1", "ended gpu2"]);
    let refused = &receiver.requests()[0].body;
    assert_eq!([&refused["id"], &refused["text"]], [&bodies[0]["id"], &bodies[0]["text"]]);
    wait_for_metric(&agent, "backlog", 0);
    wait_for_metric(&agent, "failing", 0);
    drop(agent);

    observe(&node, &config).ask(&["isolate", "gpu3"]);
    let _agent = observe(&node, &config);
    receiver.wait_for(&["began gpu1", "began gpu2", "ended gpu1", "ended gpu2", "began gpu3"]);
}

#[test]
fn a_url_that_is_wrong_for_a_while_loses_nothing() {
    let (node, receiver) = (node(), Receiver::start());
    receiver.answer(|it| if it.head.contains(SECRET) { OK } else { "400 Bad Request" });
    let agent = observe(&node, &section_for(&node, &format!("http://{}/old", receiver.address)));
    for device in ["gpu1", "gpu2", "gpu3"] {
        agent.ask(&["isolate", device]);
    }
    becomes(|| receiver.requests().iter().any(|it| brief(&it.body) == "began gpu3"), true);
    section(&node, &receiver);
    receiver.wait_for(&["began gpu1", "began gpu2", "began gpu3"]);
    wait_for_metric(&agent, "delivered_total", 3);
    wait_for_metric(&agent, "left_out_total", 0);
}

#[test]
fn a_message_that_is_always_refused_gives_way_and_is_counted() {
    let (node, receiver) = (node(), Receiver::start());
    receiver.answer(|it| if brief(&it.body) == "began gpu1" { "413 Content Too Large" } else { OK });
    let agent = observe(&node, &section(&node, &receiver));
    for device in ["gpu1", "gpu2", "gpu3"] {
        agent.ask(&["isolate", device]);
    }
    let accepted = || std::collections::BTreeSet::from_iter(receiver.accepted().iter().map(brief));
    becomes(|| Vec::from_iter(accepted()), ["began gpu2", "began gpu3", "left-out 1"]);
    wait_for_metric(&agent, "left_out_total", 1);
    wait_for_metric(&agent, "failing", 0);
}

#[test]
fn retry_after_is_obeyed_and_a_redirect_is_not() {
    let (node, receiver) = (node(), Receiver::start());
    let mut answers =
        ["429 Too Many Requests\r\nRetry-After: 40", "307 Temporary Redirect\r\nLocation: /moved"]
            .into_iter();
    receiver.answer(move |_| answers.next().unwrap_or(OK));
    let agent = observe(&node, &section(&node, &receiver));
    agent.ask(&["isolate", "gpu1"]);
    receiver.wait_for(&["began gpu1"]);
    let requests = receiver.requests();
    // The node's clock runs 20 times as fast as ours.
    assert!(requests[1].time - requests[0].time >= Duration::from_secs(2));
    assert!(requests.iter().all(|it| it.head.contains(SECRET)), "{requests:?}");
    assert!(agent.log().contains("307 Temporary Redirect, and no redirect is followed"));
}

#[test]
fn a_receiver_that_hangs_holds_up_no_repair_and_no_stop() {
    let (node, receiver) = (node(), Receiver::start());
    receiver.answer(|_| SILENCE);
    let config = alone::hooks(&node) + &section(&node, &receiver);
    let agent = alone::start(&node, "recover", &config);
    agent.wait_until_seeing();
    agent.ask(&["isolate", "gpu1"]);
    receiver.wait_for_requests(1);
    node.sim("fault gpu3 xid:62 --until reset");
    becomes(|| alone::calls(&node).iter().any(|it| it.starts_with("return gpu3")), true);
    assert!(agent.terminate().success());

    receiver.answer(|_| OK);
    let _agent = observe(&node, &config);
    let briefs = || receiver.accepted().iter().map(brief).filter(|it| it != "began gpu3").collect::<Vec<_>>();
    becomes(briefs, ["began gpu1", "ended gpu3"]);
}

#[test]
fn a_storm_is_bounded_and_one_message_counts_what_was_left_out() {
    // At this speed a call into a driver would count as a hang, so the node has none.
    let (node, receiver) = (Node::new("--node h100 --speed 400 --no-dcgm --no-nvml"), Receiver::start());
    receiver.answer(|_| "503 Service Unavailable");
    let agent = alone::start(&node, "observe", &section(&node, &receiver));
    agent.ask(&["isolate", "gpu7"]);
    wait_for_metric(&agent, "backlog", 1);
    for verb in ["isolate", "release"].repeat(70) {
        agent.ask(&[verb, "gpu1"]);
    }
    agent.ask(&["isolate", "gpu2"]);
    wait_for_metric(&agent, "backlog", 64);

    let start = node.uptime();
    receiver.answer(|_| OK);
    wait_for_metric(&agent, "backlog", 0);
    let briefs: Vec<String> = receiver.accepted().iter().map(brief).collect();
    assert!(node.uptime() - start >= Duration::from_mins(64 - 20), "they came too fast");
    // The last messages may have come only after the receiver was back.
    assert!(briefs.len() < 72 && briefs[0] == "began gpu7", "{briefs:?}");
    assert!(briefs[62..].contains(&"began gpu2".to_owned()), "{briefs:?}");
    let left_out = agent.metric("chipmedic_webhook_left_out_total").unwrap();
    let counts: Vec<&String> = briefs.iter().filter(|it| it.starts_with("left-out")).collect();
    assert_eq!(counts, [&format!("left-out {left_out}")]);
}

#[test]
fn a_stored_backlog_is_sent_even_if_its_incidents_are_gone() {
    let (node, receiver) = (node(), Receiver::start());
    crate::stored_state::restore(&node, include_str!("../fixtures/state-2-webhook.sql"));
    let _agent = observe(&node, &section(&node, &receiver));
    let bodies = receiver.wait_for(&["began 0", "left-out 1", "ended 0"]);
    assert_eq!(bodies[0]["id"], "node-1/3/1798787217/began");
    assert!(bodies[0]["text"].as_str().unwrap().contains("Detail: suspect"), "{}", bodies[0]);
}
