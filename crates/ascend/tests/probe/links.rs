//! How the probe judges RoCE links.

use std::{fs, time::Instant};

use crate::rig::{RECONCILE, Rig, seconds};

const TOOL: &str = "usr/local/Ascend/driver/tools/hccn_tool";
const DOWN: &str = "npu3 ascend:81078603 note";

fn down_from_the_start(options: &str) -> Rig {
    let mut rig = Rig::new(options);
    rig.sim("link npu3 all down");
    rig.poll();
    rig.finish_link_questions();
    rig
}

#[test]
fn a_link_that_was_down_from_the_start_is_found_by_physical_id_and_clears() {
    let mut rig = down_from_the_start("910b --skip-physical 2");
    assert_eq!(rig.faults(), [DOWN]);
    rig.sim("link npu3 all up");
    rig.pass(RECONCILE + seconds(15.0 + 1.1));
    assert!(rig.faults().is_empty());
}

#[test]
fn cards_without_roce_are_not_asked() {
    for model in ["310p", "a5"] {
        assert!(down_from_the_start(model).faults().is_empty(), "{model}");
    }
}

#[test]
fn a_link_that_is_up_is_asked_only_every_five_minutes() {
    let mut rig = Rig::started("910b --chips 4");
    rig.sim("link npu3 all down");
    rig.pass(seconds(299.0));
    assert!(rig.faults().is_empty());
    rig.pass(seconds(2.0));
    assert_eq!(rig.faults(), [DOWN]);
}

#[test]
fn a_failing_tool_neither_raises_nor_clears() {
    let mut rig = down_from_the_start("910b");
    fs::write(rig.path(TOOL), "#!/bin/sh\necho link status: DOWN\nexit 1\n").unwrap();
    rig.pass(RECONCILE * 2 + seconds(15.0));
    assert_eq!(rig.faults(), [DOWN]);
    drop(rig);

    let mut rig = Rig::new("910b");
    fs::write(rig.path(TOOL), "#!/bin/sh\necho link status: DOWN\nexit 1\n").unwrap();
    rig.pass(seconds(1.0));
    assert!(rig.faults().is_empty());
    rig.event("fault npu3 ascend:81078603");
    assert_eq!(rig.faults(), [DOWN]);
    rig.event("clear npu3");
    rig.pass(seconds(1.1));
    assert!(rig.faults().is_empty());
}

#[test]
fn a_tool_that_hangs_holds_up_no_event_and_is_given_up_on() {
    let mut rig = Rig::new("910b --chips 2");
    fs::write(rig.path(TOOL), "#!/bin/sh\nexec sleep 60\n").unwrap();
    let began = Instant::now();
    rig.poll();
    rig.event("fault npu1 ascend:80E18402");
    assert!(rig.healthy() == 1 && began.elapsed() < seconds(4.0));
    let judges_network =
        |rig: &Rig| rig.core.snapshot().devices[0].checks_run.iter().any(|c| c.as_str() == "network");
    assert!(!judges_network(&rig));
    rig.finish_link_questions();
    assert!(judges_network(&rig));
}
