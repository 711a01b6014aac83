use chipmedic_core::{BlindCause, Input, Reading};

use crate::world::{NOTHING, World, chip, readable};

#[test]
fn a_condition_clears_once_it_has_stayed_away() {
    let mut world = World::new();
    for (wait, found) in [(0, true), (20, true), (1, false), (9, true), (1, false), (9, false)] {
        world.wait(wait);
        world.find(if found { &["LINK"] } else { &[] });
    }
    assert_eq!(world.take_events(), ["+LINK"]);
    world.wait(1);
    world.find(&[]);
    assert_eq!(world.take_events(), ["-LINK Cleared"]);
}

#[test]
fn a_flapping_condition_is_held_and_then_let_go() {
    let mut world = World::new();
    for _ in 0..1000 {
        world.find(&["HOT"]);
        world.wait(1);
        world.find(&[]);
    }
    assert_eq!(world.take_events().len(), 9);
    world.wait(300);
    world.find(&[]);
    assert_eq!(world.take_events(), ["-HOT Cleared"]);
}

#[test]
fn a_quiet_time_starts_again_at_each_repeat_and_needs_a_source_that_hears() {
    let mut world = World::new();
    world.log("BUG");
    world.wait(59);
    world.log("BUG");
    world.wait(59);
    world.tell("log", Input::Blind(BlindCause::NoData));
    world.wait(600);
    assert_eq!(world.take_events(), ["+BUG"]);
    world.tell("log", Input::Seeing);
    world.wait(0);
    assert_eq!(world.take_events(), ["-BUG Quiet"]);
}

#[test]
fn one_sources_silence_never_cancels_anothers_fault() {
    let mut world = World::new();
    world.find(&["COUNTER"]);
    world.tell("log", Input::Reading(Reading { devices: vec![readable(chip(0))], ..Reading::default() }));
    assert_eq!(world.states(), ["chip0 faulty"]);
}

#[test]
fn a_proven_reset_ends_what_came_before_it_and_nothing_later() {
    let mut world = World::new();
    world.log("MEMORY");
    world.log("STUCK");
    world.find(&["COUNTER"]);
    world.wait(5);
    world.log("BUG/fatal");
    assert_eq!(world.take_events(), ["+MEMORY", "+STUCK", "+BUG"]);
    world.restart();
    world.find(&[]);
    assert_eq!(world.take_events(), ["-MEMORY Reset", "-STUCK Reset"]);
}

#[test]
fn a_reboot_ends_neither_a_condition_nor_what_needs_a_person() {
    let mut world = World::new();
    world.find(&["HOT"]);
    world.log("STUCK");
    world.log("WORN");
    world.take_events();
    world.restart();
    assert_eq!(world.take_events(), NOTHING);
    let before = world.node.snapshot().tick;
    world.reboot();
    assert_eq!(world.take_events(), ["-STUCK Reboot"]);
    assert!(world.node.snapshot().tick >= before);
    world.release("chip0");
    assert_eq!(world.take_events(), ["-HOT Released", "-WORN Released"]);
}

#[test]
fn a_source_can_take_an_occurrence_back() {
    let mut world = World::new();
    world.log("BUG/fatal");
    world.log("STUCK");
    world.tell("log", Input::Retracted(World::occurrence("BUG", 0, 0)));
    assert_eq!(world.take_events(), ["+BUG", "+STUCK", "-BUG Cleared"]);
}

#[test]
fn an_old_occurrence_is_only_a_doubt_if_the_device_reads_clean_and_nothing_bears_it_out() {
    let mut world = World::new();
    for (name, age) in [("STUCK", 3600), ("MEMORY", 3600), ("BUG/fatal", 3599)] {
        world.tell("log", Input::Occurred(World::occurrence(name, 0, age)));
    }
    world.find(&["COUNTER"]);
    assert_eq!(world.take_events(), ["+STUCK", "+MEMORY", "+BUG", "-STUCK Stale", "+UNVERIFIED"]);
}
