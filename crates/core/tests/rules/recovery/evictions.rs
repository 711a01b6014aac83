//! Who is evicted for a reset, and who is not.

use super::*;

#[test]
fn one_pod_is_evicted_one_chip_is_reset_and_the_others_work_on() {
    let mut world = World::with_pods(Setup::of_gpus(), Chips::ALL);
    world.hardware.occur(&world.cx, 1, Kind::Stuck);
    world.run_to("successor lands");
    assert_eq!(world.story(), ["fenced", "evicting", "resetting in-band", "returned"]);
    assert_eq!(world.pods(), ["pod1", "pod3", "pod4", "pod5"]);
    assert_eq!([0, 1, 2, 3].map(|chip| world.resets(chip)), [0, 1, 0, 0]);
    assert_eq!(world.view(1).attempts, 1);
}

#[test]
fn a_disruption_budget_is_waited_for_and_named() {
    let mut world = World::with_pods(Setup::of_gpus(), Chips::one(0));
    world.cluster.pods[0].protected_until = world.in_seconds(60);
    world.fault(0, Kind::Reset, Cure::Reset);
    world.run_for(50);
    let refusal = WaitingOn::Refusal { holder: "pod1".to_owned(), cause: "its disruption budget".to_owned() };
    assert_eq!(world.view(0).waiting_on, Some(refusal));
    world.run_to("returned");
}

#[test]
fn nobody_is_evicted_for_what_lets_a_job_go_on_or_for_an_operators_reset() {
    let mut world = World::with_pods(Setup::of_gpus(), Chips::ALL);
    world.fault(0, Kind::Note, Cure::Never);
    world.fault(1, Kind::ResetIdle, Cure::Reset);
    world.fault(2, Kind::Restart, Cure::Reset);
    world.command(Command::Reset, 3);
    world.run_for(60);
    assert_eq!((world.story().len(), world.wanted().brake_request), (0, None));
}

#[test]
fn nobody_is_evicted_while_a_holder_that_must_stay_shares_the_group() {
    let mut world = World::with_pods(gpus_in_pairs(), FIRST_RING);
    world.cluster.pods[1].is_evictable = false;
    world.cluster.revision += 1;
    world.fault(0, Kind::Reset, Cure::Reset);
    world.run_for(60);
    assert_eq!((world.pods().len(), world.waits_on(0)), (2, Some("job")));
}

#[test]
fn a_fault_that_ends_with_each_eviction_spends_the_budget() {
    let mut world = World::with_pods(Setup::of_gpus(), Chips::ALL);
    for _ in 0..4 {
        world.fault(0, Kind::Reset, Cure::LastProcess);
        world.run_for(30);
    }
    assert_eq!((world.times("pod evicted"), world.times("budget spent")), (3, 1));
}

#[test]
fn once_the_job_may_go_on_its_group_and_the_slot_are_given_back() {
    let mut world = World::with_pods(gpus_in_pairs(), Chips::one(0));
    world.cluster.pods[0].protected_until = NEVER;
    world.fault(0, Kind::ResetIdle, Cure::Reset);
    world.fault(0, Kind::Reset, Cure::At(world.in_seconds(15)));
    world.run_to("eviction refused");
    world.run_for(30);
    assert!(world.view(1).is_schedulable() && !world.fleet.holds_slot);
}

#[test]
fn a_neighbour_that_never_answers_keeps_neither_the_fence_nor_the_slot() {
    let mut world = World::with_pods(gpus_in_pairs(), Chips::one(0));
    world.fault(0, Kind::Reset, Cure::Reset);
    world.run_to("pod evicted");
    world.hardware.cards[1].query_fails_until = NEVER;
    world.run_to("slot given back");
    assert_eq!(world.story(), ["fenced", "evicting", "gave up", "repair failed"]);
    assert!(world.view(1).is_schedulable());
}
