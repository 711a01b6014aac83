//! How the probe reports fault codes.

use chipmedic_core::{Input, ProbeMessage};

use crate::rig::{RECONCILE, Rig, seconds};

const SEPARATE: &str = "npu3 ascend:80E18402 isolate";

#[test]
fn an_event_is_reported_before_any_driver_call_and_ends_a_second_after_its_recovery() {
    let mut rig = Rig::started("910b");
    rig.event("fault npu3 ascend:80E18402");
    assert!(matches!(rig.said[..], [ProbeMessage::Input(Input::Reading(_))]), "{:?}", rig.said);
    assert_eq!(rig.faults(), [SEPARATE]);

    rig.event("clear npu3");
    assert!(matches!(rig.said[0], ProbeMessage::Input(Input::Reading(_))));
    assert_eq!(rig.faults(), [SEPARATE]);
    rig.pass(seconds(1.1));
    assert_eq!(rig.healthy(), 8);
}

#[test]
fn lost_events_are_made_up_for() {
    let mut rig = Rig::started("910b");
    rig.sim("fault npu3 ascend:80E18402 --no-event");
    rig.pass(RECONCILE);
    assert_eq!(rig.faults(), [SEPARATE]);
    rig.sim("clear npu3 --no-event");
    rig.pass(RECONCILE + seconds(1.1));
    assert_eq!(rig.healthy(), 8);
}

#[test]
fn without_a_subscription_faults_are_polled() {
    for model in ["910b --old-driver", "a5 --old-driver", "310p"] {
        let mut rig = Rig::started(model);
        rig.sim("fault npu3 ascend:80E18402");
        rig.pass(RECONCILE);
        assert_eq!((rig.faults(), rig.healthy(), rig.subscriptions()), (vec![SEPARATE.to_owned()], 7, 0));
    }
}

#[test]
fn an_unlisted_code_keeps_the_severity_of_its_event() {
    let mut rig = Rig::started("910b");
    rig.event("fault npu1 ascend:12345678 --severity 1");
    rig.event("fault npu2 ascend:12345678 --severity 2");
    rig.sim("fault npu3 ascend:12345678 --severity 0 --no-event");
    rig.pass(RECONCILE * 2);
    let expected =
        ["npu1 ascend:12345678 note", "npu2 ascend:12345678 isolate", "npu3 ascend:12345678 isolate"];
    assert_eq!(rig.faults(), expected);
}

#[test]
fn a_one_off_event_passes() {
    let mut rig = Rig::started("910b");
    rig.event("fault npu3 ascend:80E18402 --once");
    assert_eq!(rig.faults(), [SEPARATE]);
    rig.pass(seconds(15.0));
    assert_eq!(rig.healthy(), 8);
}

#[test]
fn the_end_of_a_reset_is_no_fault_but_has_the_list_read() {
    let mut rig = Rig::started("910b");
    rig.sim("fault npu3 ascend:80E18402 --no-event --until never");
    rig.event("reset npu3");
    assert_eq!(rig.faults(), [SEPARATE]);
}

#[test]
fn a_failing_library_changes_no_verdict() {
    let mut rig = Rig::started("910b");
    rig.event("fault npu3 ascend:80E18402");
    rig.sim("driver down");
    rig.pass(RECONCILE * 2);
    assert!(rig.blindness().unwrap().to_string().contains("-8005"));
    rig.pass(RECONCILE * 6);
    assert!(!rig.said.iter().any(|message| matches!(message, ProbeMessage::Input(_))), "{:?}", rig.said);
    assert_eq!(rig.faults(), [SEPARATE]);

    rig.sim("driver ok");
    rig.pass(RECONCILE);
    assert_eq!((rig.blindness(), rig.healthy()), (None, 7));
    rig.event("fault npu4 ascend:80E18402");
    assert_eq!((rig.healthy(), rig.subscriptions()), (6, 1));
}
