//! The right behaviour where the Ascend device plugin goes wrong.

use chipmedic_core::{DeviceState, SchedulingHold, WaitingOn};

use super::*;

#[test]
fn every_chip_must_be_idle_in_one_and_the_same_look() {
    let mut world = World::running(Setup::default());
    world.fault(0, Kind::Reset, Cure::Reset);
    world.run_to("fenced");
    world.hardware.start_stray(&world.cx, 0, NEVER);
    world.run_for(20);
    world.hardware.start_stray(&world.cx, 1, NEVER);
    world.hardware.cards[0].stray_until = 0;
    world.run_for(20);
    assert!(!world.story().contains(&"resetting in-band"));

    world.hardware.cards[1].stray_until = 0;
    world.run_to("returned");
}

#[test]
fn a_failed_process_query_is_busy() {
    let mut world = World::with_job_on(FIRST_RING);
    world.hardware.cards[1].query_fails_until = NEVER;
    world.fault(0, Kind::Reset, Cure::Reset);
    world.run_for(60);
    assert_eq!(world.story(), ["job asked to yield", "job failed"]);
}

#[test]
fn a_card_that_has_dropped_is_not_busy() {
    let mut world = World::with_job_on(FIRST_RING);
    world.fault(0, Kind::Dropped, Cure::Reset);
    world.run_to("job recovered");
    assert_eq!(world.resets(0), 1);
}

#[test]
fn a_job_fails_at_once_if_its_reset_would_take_down_a_neighbour() {
    let mut world = World::with_job_on(Chips::one(0));
    world.cluster.start_pod(&mut world.cx, Chips::one(1), None);
    world.fault(0, Kind::Reset, Cure::Reset);
    world.run_to("job asked to yield");
    world.run_for(1);
    assert_eq!(world.story(), ["job asked to yield", "job failed"]);
}

#[test]
fn the_whole_ring_is_refused_before_it_is_reset() {
    let mut world = World::running(Setup::default());
    world.cx.rates.set(Hazard::Lag, ALWAYS);
    world.fault(0, Kind::Reset, Cure::Reset);
    world.run_to("fenced");
    assert_eq!(world.view(1).waiting_on, Some(WaitingOn::Fence));
    world.run_to("resetting in-band");
    assert_eq!(world.agent.unwrap().plugin.offered, SECOND_RING);
}

#[test]
fn a_crash_at_any_step_changes_no_outcome() {
    for steps in 0..40 {
        let mut world = World::with_job_on(FIRST_RING);
        world.fault(0, Kind::Retry, Cure::Reset);
        (0..steps).for_each(|_| world.step());
        world.crash();
        world.run_for(80);
        assert_eq!(world.record(), Some((Progress::Recovered, FIRST_RING)), "crash after {steps} steps");
        assert_eq!((world.resets(0), world.view(0).attempts), (1, 1), "crash after {steps} steps");
    }
}

#[test]
fn a_recovery_that_outlasts_the_api_ends_when_that_is_back() {
    let mut world = World::with_job_on(FIRST_RING);
    world.fault(0, Kind::Retry, Cure::Never);
    world.run_till(|world| world.record().is_some());
    world.cluster.api_down_until = world.in_seconds(100);
    world.run_for(110);
    assert_eq!(world.record(), Some((Progress::Failed, FIRST_RING)));
}

#[test]
fn a_recovery_without_readings_fails() {
    let mut world = World::with_job_on(FIRST_RING);
    world.fault(0, Kind::Retry, Cure::Never);
    world.run_to("job asked to retry");
    world.hardware.driver_blind_until = NEVER;
    world.run_for(30);
    assert_eq!((world.record(), world.resets(0)), (Some((Progress::Failed, FIRST_RING)), 0));
}

#[test]
fn a_fault_that_changes_its_level_in_the_reset_is_not_recovered() {
    for kind in [Kind::Isolate, Kind::ResetIdle] {
        let mut world = World::with_job_on(SECOND_RING);
        world.fault(3, Kind::Reset, Cure::Reset);
        world.run_till(|world| world.resets(3) == 1);
        world.fault(3, kind, Cure::Never);
        world.run_for(60);
        assert_eq!(world.record(), Some((Progress::Failed, SECOND_RING)), "{kind:?}");
    }
}

#[test]
fn a_harmless_code_after_a_reset_isolates_nothing() {
    let mut world = World::running(Setup::default());
    world.fault(0, Kind::Reset, Cure::Reset);
    world.fault(0, Kind::Network, Cure::Never);
    world.run_to("returned");
    assert!(world.view(0).is_schedulable());
}

#[test]
fn each_attempt_begins_in_band() {
    let mut world = World::running(with_methods(&[Method::InBand, Method::OutOfBand]));
    world.cx.rates.set(Hazard::ResetFails, ALWAYS);
    world.fault(0, Kind::Reset, Cure::Reset);
    world.run_to("resetting out-of-band");
    world.cx.rates.set(Hazard::ResetFails, 0);
    world.run_to("returned");
    world.history.clear();
    world.fault(0, Kind::Reset, Cure::Reset);
    world.run_to("returned");
    assert_eq!(world.story(), ["fenced", "resetting in-band", "returned"]);
}

#[test]
fn a_job_that_cannot_be_recovered_holds_up_no_other_ring() {
    let mut world = World::with_job_on(FIRST_RING);
    world.cluster.records[0] = Record::Missing;
    world.fault(0, Kind::Reset, Cure::Reset);
    world.run_to("job failed");
    world.fault(2, Kind::Reset, Cure::Reset);
    world.run_to("returned");
    assert_eq!((world.resets(0), world.resets(2)), (0, 1));
}

#[test]
fn a_separated_chip_is_not_reset_and_a_boot_is_no_cure() {
    let mut world = World::running(Setup::default());
    world.fault(0, Kind::Isolate, Cure::Never);
    world.fault(2, Kind::Reset, Cure::Never);
    world.run_for(200);
    assert_eq!((world.resets(0), world.resets(2)), (0, 1));
    assert_eq!(world.view(2).state, DeviceState::Isolated);
}

#[test]
fn only_a_ring_with_a_reset_pending_is_drained() {
    let mut world = World::running(Setup { drains: true, ..Setup::default() });
    world.cluster.start_pod(&mut world.cx, Chips::ALL, None);
    world.fault(0, Kind::ResetIdle, Cure::Reset);
    world.fault(2, Kind::Degrade, Cure::Never);
    world.fault(3, Kind::Network, Cure::Never);
    world.run_for(10);
    let draining = Chips::ALL.filter(|chip| world.view(chip).hold == Some(SchedulingHold::Draining));
    assert_eq!(draining, FIRST_RING);
}

#[test]
fn a_boot_is_polled_through_errors_to_its_one_deadline() {
    let mut setup = Setup::default();
    setup.policy.recovery.waits.boot = std::time::Duration::from_secs(300);
    let mut world = World::running(setup);
    world.cx.rates.set(Hazard::BootQueryFails, ALWAYS);
    world.fault(0, Kind::Reset, Cure::Reset);
    world.run_for(250);
    world.cx.rates.set(Hazard::BootQueryFails, 0);
    world.run_for(20);
    assert_eq!(world.story(), ["fenced", "resetting in-band", "returned"]);
}

#[test]
fn a_boot_that_times_out_has_a_next_stage() {
    let mut world = World::running(with_methods(&[Method::OutOfBand, Method::ThirdParty]));
    world.fault(0, Kind::Dropped, Cure::Never);
    world.run_till(|world| world.resets(0) == 1);
    world.hardware.cards[0].boots_at = 0;
    world.run_for(120);
    let calls = ["resetting out-of-band", "reset failed", "handed over", "reset failed"];
    assert_eq!((&world.story()[1..5], world.view(0).state), (&calls[..], DeviceState::Isolated));
}
