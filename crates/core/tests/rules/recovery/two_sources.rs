//! Two sources that list the same chips.

use chipmedic_core::{BlindCause, DeviceState, Input};

use super::{
    world::{clients::Temper, sources::Source},
    *,
};

fn with_monitor(clients: &[Temper]) -> Setup {
    Setup { has_monitor: true, clients: clients.to_vec(), ..Setup::of_gpus() }
}

#[test]
fn what_both_find_is_one_fault_and_one_reset() {
    let mut world = World::running(with_monitor(&[]));
    world.fleet.paused_until = world.in_seconds(15);
    world.fault(0, Kind::Reset, Cure::Reset);
    world.run_for(10);
    assert_eq!(world.view(0).faults.iter().map(|fault| fault.reports.len()).collect::<Vec<_>>(), [2]);
    world.run_for(90);
    assert_eq!(world.story(), ["fenced", "resetting in-band", "returned"]);
    world.settle();
}

#[test]
fn one_that_is_blind_neither_loses_its_fault_nor_has_it_repaired() {
    let mut world = World::with_pods(with_monitor(&[]), Chips::one(0));
    world.fleet.paused_until = NEVER;
    world.fault(0, Kind::Subtle, Cure::Reset);
    world.run_for(10);
    world.hardware.monitor_blind_until = NEVER;
    world.run_for(3);
    world.fleet.paused_until = 0;
    world.run_for(60);
    assert_eq!((world.waits_on(0), world.view(1).state), (Some("blind"), DeviceState::Healthy));
    assert_eq!(world.pods(), ["pod1"]);
}

#[test]
fn neither_ones_old_picture_counts_after_a_reset() {
    // The dice decide how the chip shows while it boots, and when each cache was filled.
    for seed in 0..20 {
        let mut world = World::new(with_monitor(&[]), seed, Trace::On);
        world.fault(0, Kind::Reset, Cure::Reset);
        world.run_for(60);
        assert_eq!(world.story(), ["fenced", "resetting in-band", "returned"], "seed {seed}");
    }
}

#[test]
fn a_fault_is_repaired_though_its_source_is_paused_and_stays_away_behind_the_fence() {
    let mut world = World::running(with_monitor(&[Temper::ShyMonitor]));
    world.fault(0, Kind::Subtle, Cure::Reset);
    world.run_for(90);
    assert_eq!(world.story(), ["fenced", "pausing clients", "resetting in-band", "returned"]);
    assert!(!world.hardware.clients.is_monitor_away());
}

#[test]
fn a_reset_does_not_end_the_fault_of_one_that_went_blind_by_itself() {
    let mut world = World::running(with_monitor(&[]));
    world.fault(0, Kind::Subtle, Cure::Reset);
    world.run_to("resetting in-band");
    world.hardware.monitor_blind_until = NEVER;
    world.run_for(60);
    assert!(!world.view(0).is_schedulable() && !world.wanted().is_under_way);
    world.hardware.monitor_blind_until = 0;
    world.run_till(|world| world.view(0).state == DeviceState::Healthy);
}

#[test]
fn a_pause_excuses_no_reset_while_every_source_is_blind() {
    let mut world = World::running(with_monitor(&[Temper::Monitor]));
    world.fault(0, Kind::Reset, Cure::Reset);
    world.run_to("pausing clients");
    world.hardware.driver_blind_until = NEVER;
    world.run_for(60);
    assert_eq!(world.resets(0), 0);
}

#[test]
fn a_fence_is_lifted_for_a_source_that_cannot_return_behind_it() {
    let mut world = World::with_pods(with_monitor(&[Temper::ShyMonitor]), Chips::one(0));
    world.hardware.clients.start(&world.cx, Temper::IgnoresPause, Chips::one(0), world.in_seconds(40));
    world.fault(0, Kind::Subtle, Cure::Reset);
    world.run_to("called off");
    world.run_to("returned");
    assert_eq!(world.times("slot taken"), 1);
}

#[test]
fn one_that_has_stalled_does_not_hide_that_a_chip_has_left_the_bus() {
    let mut world = World::running(with_monitor(&[]));
    // From here on it says nothing.
    world.setup.has_monitor = false;
    let stall = Input::Blind(BlindCause::Stalled { operation: "a call".to_owned() });
    world.agent.as_mut().unwrap().inbox.push(Message::Input(Source::Monitor, Box::new(stall)));
    world.hardware.cards[0].off_bus = Some(Cure::Reboot);
    world.run_till(|world| world.view(0).effects.withdrawn);
}
