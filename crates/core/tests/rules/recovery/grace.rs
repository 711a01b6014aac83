//! Eviction policies: who may stay, for how long, and what the repair holds meanwhile.

use super::{world::policies::Terms, *};

const HOUR: Terms = Terms::Asks(3_600_000);
const TWENTY_SECONDS: Terms = Terms::AsksTooMuch;

fn with_terms(setup: Setup, pods: &[(Chips, Terms)]) -> World {
    let mut world = World::running(setup);
    for (chips, terms) in pods {
        start(&mut world, *chips, *terms);
    }
    world.run_for(3);
    world
}

fn start(world: &mut World, chips: Chips, terms: Terms) {
    world.cluster.start_pod(&mut world.cx, chips, None);
    world.cluster.pods.last_mut().unwrap().terms = terms;
}

#[test]
fn a_notice_holds_no_slot_keeps_newcomers_off_and_outlasts_a_restart() {
    let mut world = with_terms(gpus_in_pairs(), &[(Chips::one(0), TWENTY_SECONDS)]);
    world.fault(0, Kind::Reset, Cure::Reset);
    world.run_to("notice given");
    let end = world.in_seconds(20);
    world.run_for(10);
    let before = world.view(0).waiting_on.clone();
    assert_eq!((world.waits_on(0), world.times("slot taken")), (Some("grace"), 0));
    world.crash();
    world.run_for(5);
    assert_eq!(world.view(0).waiting_on, before);
    while world.times("pod evicted") == 0 {
        assert!(!world.view(1).is_schedulable() && world.view(2).is_schedulable());
        assert!(world.cx.now < end + 5000, "the notice has been started anew");
        world.step();
    }
    assert!(world.cx.now >= end);
    world.run_to("returned");
    assert_eq!(world.story(), ["notice given", "fenced", "evicting", "resetting in-band", "returned"]);
}

#[test]
fn sound_chips_stay_in_service_while_the_brake_is_paused_or_more_than_a_day_of_a_notice_is_left() {
    let noticed = |terms| {
        let mut world = with_terms(gpus_in_pairs(), &[(Chips::one(0), terms)]);
        world.fault(0, Kind::Reset, Cure::Reset);
        world.run_to("notice given");
        world.run_for(5);
        world
    };
    assert!(noticed(Terms::Asks(48 * 3_600_000)).view(1).is_schedulable());
    let mut world = noticed(HOUR);
    assert!(!world.view(1).is_schedulable());
    world.fleet.paused_until = world.in_seconds(600);
    world.run_for(10);
    assert!(world.view(1).is_schedulable());
}

#[test]
fn beside_a_pod_that_is_never_evicted_nobody_is_told_or_evicted_until_it_ends() {
    let pods = [(Chips::one(0), TWENTY_SECONDS), (Chips::one(1), Terms::AsksNever)];
    let mut world = with_terms(gpus_in_pairs(), &pods);
    world.fault(0, Kind::Reset, Cure::Reset);
    world.run_for(60);
    assert_eq!(world.view(0).waiting_on, Some(WaitingOn::Protected(vec!["pod2".to_owned()])));
    assert_eq!((world.story().len(), world.times("slot taken")), (0, 0));
    world.cluster.end_pod(&world.cx, 1);
    world.run_to("returned");
}

#[test]
fn do_not_disrupt_protects_only_a_pod_whose_own_chip_is_sound() {
    for kind in [Kind::Reset, Kind::Reboot] {
        let mut world = with_terms(gpus_in_pairs(), &[(Chips::one(1), Terms::DoNotDisrupt)]);
        world.fault(0, kind, Cure::Reset);
        world.run_for(60);
        assert_eq!((world.waits_on(0), world.story().len()), (Some("protected"), 0));
        world.fault(1, kind, Cure::Reset);
        world.run_to("pod evicted");
    }
}

#[test]
fn a_fault_that_ends_takes_its_notice_back_and_the_next_gives_a_whole_one() {
    let mut world = with_terms(Setup::of_gpus(), &[(Chips::one(0), TWENTY_SECONDS)]);
    world.fault(0, Kind::Reset, Cure::At(world.in_seconds(8)));
    world.run_to("notice withdrawn");
    world.run_for(30);
    world.fault(0, Kind::Reset, Cure::Reset);
    world.run_for(15);
    assert_eq!(world.story(), ["notice given", "notice withdrawn", "notice given"]);
}

#[test]
fn a_reboot_waits_for_a_pod_without_chips_before_it_takes_a_slot_or_cordons() {
    let mut world =
        with_terms(Setup::of_gpus(), &[(Chips::one(0), Terms::None), (Chips::NONE, TWENTY_SECONDS)]);
    world.fault(0, Kind::Reboot, Cure::Reboot);
    world.run_to("notice given");
    world.run_for(15);
    assert_eq!((world.times("slot taken"), world.cluster.is_cordoned, world.pods().len()), (0, false, 2));
    assert!(!world.view(3).is_schedulable());
    world.run_to("returned");
}

#[test]
fn a_repair_that_has_begun_gives_its_slot_back_when_a_pod_comes_to_be_protected() {
    for (kind, terms) in [(Kind::Reset, HOUR), (Kind::Reset, Terms::AsksNever), (Kind::Reboot, HOUR)] {
        let mut world = with_terms(gpus_in_pairs(), &[(Chips::one(0), Terms::None)]);
        world.cluster.pods[0].protected_until = NEVER;
        world.fault(0, kind, Cure::Never);
        world.run_to("eviction refused");
        world.cluster.pods[0].terms = terms;
        world.cluster.revision += 1;
        world.run_to("slot given back");
        world.run_for(30);
        assert!(!world.fleet.holds_slot && !world.cluster.is_cordoned && world.wanted().evictions.is_empty());
    }
}

#[test]
fn no_notice_is_given_for_a_reset_that_could_not_run_or_while_the_brake_is_paused() {
    let mut world = with_terms(Setup::of_gpus(), &[(Chips::one(0), HOUR)]);
    world.hardware.reset_tool_broken_until = world.in_seconds(20);
    world.fleet.paused_until = world.in_seconds(50);
    world.fault(0, Kind::Reset, Cure::Reset);
    for expected in ["person", "brake", "grace"] {
        world.run_till(|world| world.waits_on(0) == Some(expected));
        assert_eq!(world.times("notice given"), usize::from(expected == "grace"));
    }
}
