//! What the fleet's brake holds back, and what it does not.

use super::*;

#[test]
fn a_paused_brake_stops_repair_but_not_withdrawing_or_giving_back() {
    let mut world = World::with_pods(Setup::of_gpus(), Chips::one(0));
    world.fleet.paused_until = NEVER;
    world.fault(0, Kind::Reset, Cure::Reset);
    world.fault(1, Kind::Reset, Cure::At(world.in_seconds(20)));
    world.run_for(15);
    assert_eq!([world.waits_on(0), world.waits_on(1)], [Some("brake"); 2]);
    world.run_for(15);
    assert!(world.view(1).is_schedulable() && world.story().is_empty());
}

#[test]
fn an_idle_chip_needs_no_slot_and_an_operators_reset_no_permit() {
    let mut world = World::running(Setup::of_gpus());
    world.fleet.full_until = NEVER;
    world.fault(0, Kind::Reset, Cure::Reset);
    world.run_to("returned");
    world.fleet.paused_until = NEVER;
    world.command(Command::Reset, 1);
    world.run_to("returned");
}

#[test]
fn a_brake_that_stops_before_the_first_eviction_keeps_no_neighbour_fenced() {
    let mut world = World::with_pods(gpus_in_pairs(), Chips::one(0));
    world.fault(0, Kind::Reset, Cure::Reset);
    world.run_to("fenced");
    world.fleet.paused_until = NEVER;
    world.crash();
    world.run_for(30);
    assert_eq!(world.story(), ["fenced", "called off"]);
    assert!(world.view(1).is_schedulable());
}

#[test]
fn the_slot_is_kept_through_a_boot_that_cuts_a_repair_short() {
    let mut world = World::with_pods(Setup::of_gpus(), Chips::one(0));
    world.fault(0, Kind::Reset, Cure::Never);
    world.run_to("pod evicted");
    world.reboot();
    world.run_to("repair failed");
    assert_eq!(world.times("slot given back"), 0);
    world.run_to("slot given back");
}

#[test]
fn giving_the_slot_back_calls_off_no_other_reset() {
    let mut world = World::with_pods(Setup::of_gpus(), Chips::one(0));
    world.cluster.pods[0].protected_until = NEVER;
    world.fault(0, Kind::Reset, Cure::Never);
    world.run_to("eviction refused");
    world.fault(1, Kind::Reset, Cure::Reset);
    world.run_to("fenced");
    world.command(Command::Isolate, 0);
    world.run_to("returned");
    assert_eq!(world.times("called off"), 1);
}
