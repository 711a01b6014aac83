//! What each card's reset takes down, and when.

use super::{PROMPT, fault, unfenced, wait_for_resets};
use crate::{
    ascend::node,
    support::{L2, L4},
};

#[test]
fn every_card_withdraws_exactly_what_its_reset_takes_down_and_gets_it_back() {
    for (model, chip, group) in [
        ("910a", "npu5", "4,5,6,7"),
        ("910a --shift-physical 2", "npu5", "2,3,4,5"),
        ("910b", "npu5", "0,1,2,3,4,5,6,7"),
        ("910b --chips 16", "npu5", "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15"),
        ("910b-infer", "npu5", "5"),
        ("a3", "npu5", "4,5,6,7"),
        ("a5 --shift-physical 4", "npu5", "5"),
        ("310p", "npu5", "5"),
        ("310p-duo", "npu5", "4,5"),
        ("310", "npu5", "5"),
    ] {
        let node = node(&format!("{model} --reset-time 15s"));
        let agent = unfenced(&node, PROMPT);
        fault(&node, chip, "reset");
        agent.wait_for_steps(&["recovering", "reset", "recovered"]);
        assert_eq!(node.resets(), [format!("in-band {group} with 0")], "{model}");
        let fenced = agent.events().into_iter().find(|event| event["event"] == "recovering").unwrap();
        assert_eq!(fenced["group"].to_string().replace("npu", "").replace(['[', ']', '"'], ""), group);
        agent.wait_for_faults(&[]);
        // The neighbours dropped off with it, and that is no fault of theirs.
        assert_eq!(agent.history().len(), 2, "{model}: {:?}", agent.history());
    }
}

#[test]
fn the_groups_size_can_be_overridden() {
    let node = node("910a");
    let agent = unfenced(&node, "[recovery]\ngroup_size = 8\n[recovery.waits]\nidle = '0s'");
    node.sim("busy npu0 1");
    fault(&node, "npu5", "reset");
    agent.wait_until_waiting("npu5", "to leave npu0");
    assert_eq!(node.resets(), [""; 0]);
}

#[test]
fn a_fault_is_tolerated_first_but_not_an_l4_or_l5_on_a_910b() {
    let patient = "[recovery.waits]\nidle = '24h'";
    let (a3, a2) = (node("a3"), node("910b"));
    let (a3_agent, a2_agent) = (unfenced(&a3, patient), unfenced(&a2, patient));
    fault(&a3, "npu1", "reset");
    a2.sim(&format!("fault npu1 {L2}"));
    a3_agent.wait_until_waiting("npu1", "to clear by itself");
    a2_agent.wait_until_waiting("npu1", "to clear by itself");
    a3.sim("clear npu1");
    a3_agent.wait_for_faults(&[]);
    assert_eq!((a3.resets(), a2.resets()), (vec![], vec![]));

    a2.sim(&format!("fault npu2 {L4}"));
    wait_for_resets(&a2, &["in-band 0,1,2,3,4,5,6,7 with 0"]);
}

#[test]
fn the_usual_tolerance_is_a_minute_of_idleness() {
    let node = node("a5");
    let agent = unfenced(&node, "");
    agent.wait_until_seeing();
    let raised = node.uptime();
    node.sim(&format!("fault npu1 {L2}"));
    wait_for_resets(&node, &["in-band 1 with 0"]);
    assert!((node.uptime() - raised).as_secs() >= 60);
}

#[test]
fn a_ring_that_is_busy_holds_up_no_other() {
    let node = node("910a");
    let agent = unfenced(&node, PROMPT);
    node.sim("busy npu0 1");
    fault(&node, "npu1", "reset");
    agent.wait_until_waiting("npu1", "to leave npu0");
    fault(&node, "npu6", "reset");
    wait_for_resets(&node, &["in-band 4,5,6,7 with 0"]);
}

#[test]
fn inference_resets_at_once_but_never_a_separated_chip() {
    let node = node("910b-infer");
    let agent = unfenced(&node, "[recovery]\npolicy = 'inference'\n[recovery.waits]\nidle = '24h'");
    node.sim("fault npu1 ascend:80E18402");
    agent.wait_until_waiting("npu1", "a person");
    node.sim(&format!("fault npu2 {L2}"));
    agent.wait_for_steps(&["recovering", "reset", "recovered"]);
    assert_eq!(node.resets(), ["in-band 2 with 0"]);
}
