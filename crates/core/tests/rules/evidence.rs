//! What counts as evidence for a verdict, and that time and silence do not.

use std::time::Duration;

use chipmedic_core::*;

use crate::world::{NOTHING, World, chip, readable, slot};

fn with_old_fault() -> World {
    let mut world = World::new();
    world.wait(3600);
    world.tell("log", Input::Occurred(World::occurrence("STUCK", 0, 3900)));
    world.find(&[]);
    world
}

fn was_reset(of: ResetOf, age: u64) -> Input {
    Input::WasReset(SeenReset { of, age: Duration::from_secs(age), cursor: None })
}

fn hang(seconds: u64) -> [Input; 2] {
    let lasted = Duration::from_secs(seconds);
    let cause = BlindCause::Hung { operation: "a call".to_owned(), after: lasted };
    [Input::Blind(cause), Input::DriverHangs { vendor: chip(0).vendor, lasted }]
}

fn schedulable(world: &World) -> Vec<bool> {
    world.node.snapshot().devices.iter().map(DeviceView::is_schedulable).collect()
}

#[test]
fn an_old_fault_without_evidence_leaves_the_device_unknown_for_good() {
    let mut world = with_old_fault();
    world.restart();
    world.tell("driver", Input::Seeing);
    world.wait(86_400);
    world.find(&[]);
    assert_eq!((world.states(), schedulable(&world)), (vec!["chip0 unknown".to_owned()], vec![true]));
}

fn no_repair_is_asked_for() -> Input {
    let verdict = Verdict {
        checks: [Check::new("all")].into(),
        clean: true,
        needs_no_repair: true,
        ..Verdict::default()
    };
    let sighting = Sighting { info: chip(0), visibility: Visibility::Readable(verdict) };
    Input::Reading(Reading { devices: vec![sighting], ..Reading::default() })
}

#[test]
fn the_drivers_word_vouches_only_for_what_came_before_it_had_asked_for_a_reset() {
    for (age, state) in [(3899, "chip0 healthy"), (3901, "chip0 healthy"), (4000, "chip0 unknown")] {
        for another_source_reads_first in [false, true] {
            let mut world = World::new();
            world.wait(3600);
            world.tell("log", Input::Occurred(World::occurrence("STUCK", 0, 3900)));
            world.tell("log", Input::Occurred(World::occurrence("ASKS", 0, age)));
            if another_source_reads_first {
                world.find(&[]);
            }
            world.tell("driver", no_repair_is_asked_for());
            assert_eq!(world.states(), [state], "{age} {another_source_reads_first}");
        }
    }
}

#[test]
fn a_reset_or_a_reload_vouches_for_an_old_fault_that_the_driver_never_asked_a_reset_for() {
    for (evidence, state) in [
        (no_repair_is_asked_for(), "chip0 unknown"),
        (was_reset(ResetOf::Device(slot(0)), 3800), "chip0 healthy"),
        (was_reset(ResetOf::Driver(chip(0).vendor), 3800), "chip0 healthy"),
        (was_reset(ResetOf::Driver(chip(0).vendor), 4000), "chip0 unknown"),
        (was_reset(ResetOf::Driver(Vendor::new("other")), 0), "chip0 unknown"),
    ] {
        let mut world = with_old_fault();
        world.tell("driver", evidence);
        assert_eq!(world.states(), [state]);
    }
}

#[test]
fn somebody_elses_reset_ends_what_came_before_it_on_that_device() {
    let mut world = World::new();
    world.log("STUCK");
    world.log("WORN");
    world.tell("log", Input::Occurred(World::occurrence("STUCK", 1, 0)));
    world.wait(10);
    world.log("MEMORY");
    world.take_events();
    world.tell("driver", was_reset(ResetOf::Device(slot(0)), 5));
    assert_eq!(world.take_events(), ["-STUCK Reset"]);
}

#[test]
fn links_get_the_boots_grace_after_a_reload_too() {
    let mut world = World::new();
    world.find(&[]);
    world.tell("log", was_reset(ResetOf::Driver(chip(0).vendor), 0));
    world.restart();
    world.wait(179);
    world.find(&["TRAINING"]);
    assert_eq!(world.take_events(), NOTHING);
    world.wait(1);
    world.find(&["TRAINING"]);
    assert_eq!(world.take_events(), ["+TRAINING"]);
}

#[test]
fn a_driver_that_hangs_for_five_minutes_withdraws_its_devices_until_it_answers() {
    let mut world = World::new();
    world.find(&[]);
    hang(60).into_iter().for_each(|input| world.tell("driver", input));
    world.wait(239);
    assert_eq!(world.take_events(), NOTHING);
    world.wait(1);
    let effects = world.node.snapshot().devices[0].effects;
    assert_eq!((effects.withdrawn, effects.job, effects.repair), (true, JobEffect::GoesOn, Repair::None));
    world.restart();
    world.find(&[]);
    assert_eq!(world.take_events(), ["+HUNG", "-HUNG Cleared"]);
}

#[test]
fn a_hang_that_turns_into_a_library_out_of_reach_withdraws_nothing() {
    let mut world = World::new();
    world.find(&[]);
    hang(60).into_iter().for_each(|input| world.tell("driver", input));
    world.tell("driver", Input::Blind(BlindCause::Unreachable("no such file".to_owned())));
    world.wait(3600);
    assert_eq!(world.take_events(), NOTHING);
}

#[test]
fn one_device_that_hangs_is_withdrawn_alone() {
    let mut world = World::new();
    for _ in 0..2 {
        world.list(vec![Sighting { info: chip(0), visibility: Visibility::Hung }, readable(chip(1))]);
        world.wait(150);
    }
    assert_eq!(world.states(), ["chip0 faulty", "chip1 healthy"]);
}

fn on_a_switch(name: &str) -> Input {
    let device = DeviceInfo { kind: DeviceKind::Switch, prefix: "switch".to_owned(), ..slot(9) };
    Input::Occurred(Occurrence { device, ..World::occurrence(name, 9, 0) })
}

#[test]
fn a_fault_of_a_switch_or_of_the_node_withdraws_every_accelerator_and_is_named() {
    let of_node = Input::NodeReading(vec![Claim::new(Code::new("t", "FABRIC"), "")]);
    for (input, code, on) in
        [(on_a_switch("SWITCH"), "SWITCH", WaitingOn::Reboot), (of_node, "FABRIC", WaitingOn::Person)]
    {
        let mut world = World::new();
        world.find(&[]);
        world.tell("log", input);
        let view = world.node.snapshot().devices.remove(0);
        assert_eq!(
            (view.is_schedulable(), view.state, view.waiting_on),
            (false, DeviceState::Faulty, Some(on))
        );
        assert_eq!(view.withdrawn_by.unwrap().code.name(), code);
    }
}

#[test]
fn a_switch_that_only_the_log_knows_is_not_left_unknown() {
    let mut world = World::new();
    world.find(&[]);
    world.tell("log", on_a_switch("BUG"));
    world.wait(60);
    assert_eq!(world.states(), ["chip0 healthy", "switch@0000:09:00.0 healthy"]);
}
