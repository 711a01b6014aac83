//! What stands in a repair's way is found before anybody is disturbed for it.

use chipmedic_core::Update;

use super::{world::clients::Temper, *};

fn with_faulty_pod(obstruct: impl FnOnce(&mut World)) -> World {
    let mut world = World::with_pods(gpus_in_pairs(), FIRST_RING);
    obstruct(&mut world);
    world.fault(0, Kind::Reset, Cure::Reset);
    world
}

#[test]
fn nobody_is_evicted_and_no_slot_is_taken_for_a_reset_that_cannot_run() {
    type Obstruct = fn(&mut World);
    let obstacles: [(Obstruct, &str); 5] = [
        (|it| it.hardware.clients.start(&it.cx, Temper::Foreign, Chips::one(1), NEVER), "process"),
        (|it| it.hardware.clients.start(&it.cx, Temper::Unlabelled, Chips::ALL, NEVER), "process"),
        (|it| it.hardware.start_stray(&it.cx, 0, NEVER), "process"),
        (|it| it.hardware.reset_tool_broken_until = NEVER, "person"),
        (|it| it.hardware.cards[1].query_fails_until = NEVER, "blind"),
    ];
    for (obstruct, kind) in obstacles {
        let mut world = with_faulty_pod(obstruct);
        world.run_for(120);
        assert_eq!((world.story(), world.times("slot taken"), world.waits_on(0)), (vec![], 0, Some(kind)));
        world.hardware.calm(world.cx.now);
        world.hardware.clients.end_the_unruly();
        world.run_to("returned");
    }
}

#[test]
fn the_slot_and_the_neighbours_are_given_back_when_a_client_comes_after_the_eviction() {
    let mut world = with_faulty_pod(|_| ());
    world.run_to("evicting");
    world.hardware.clients.start(&world.cx, Temper::Foreign, Chips::one(0), NEVER);
    world.run_to("slot given back");
    world.run_for(60);
    assert_eq!(
        (world.view(1).is_schedulable(), world.waits_on(0), world.times("slot taken")),
        (true, Some("process"), 1)
    );
}

#[test]
fn a_node_is_not_emptied_for_a_reboot_that_a_process_outside_any_pod_holds_up() {
    let mut world = World::with_pods(Setup::of_gpus(), Chips::ALL);
    world.hardware.start_stray(&world.cx, 3, world.in_seconds(100));
    world.fault(0, Kind::Reboot, Cure::Reboot);
    world.run_for(90);
    assert_eq!((world.times("evicting"), world.waits_on(0)), (0, Some("process")));
    world.run_to("returned");
}

#[test]
fn a_reboot_that_only_a_person_can_move_on_gives_the_node_back_until_they_have() {
    let mut world = World::with_pods(Setup::of_gpus(), Chips::ALL);
    world.hardware.start_stray(&world.cx, 3, world.in_seconds(1000));
    world.fault(0, Kind::Reboot, Cure::Reboot);
    world.run_for(400);
    for _ in 0..50 {
        world.run_for(10);
        assert_eq!((world.waits_on(0), world.view(1).is_schedulable()), (Some("process"), true));
        assert!(world.agent.as_ref().unwrap().published.recovery.brake_request.is_none());
    }
    world.run_to("returned");
}

#[test]
fn a_drain_is_called_off_once_the_reboot_could_not_be_asked_for() {
    let tell = |world: &mut World, cause| {
        let agent = world.agent.as_mut().unwrap();
        agent.told.ever_objected = true;
        agent.inbox.push(Message::Update(Update::RebootObstacle(cause)));
    };
    let mut world = World::with_pods(Setup::of_gpus(), Chips::ALL);
    world.hardware.start_stray(&world.cx, 3, world.in_seconds(100));
    world.fault(0, Kind::Reboot, Cure::Reboot);
    world.run_for(30);
    tell(&mut world, Some("no such command".to_owned()));
    world.run_for(200);
    assert_eq!((world.times("evicting"), world.waits_on(0)), (0, Some("person")));
    assert!(world.view(1).is_schedulable());
    tell(&mut world, None);
    world.run_to("returned");
}

#[test]
fn a_source_that_an_operator_stops_for_the_reset_counts_as_paused() {
    for kind in [Kind::Subtle, Kind::Reset] {
        let setup = Setup { has_monitor: true, clients: vec![Temper::Service], ..Setup::of_gpus() };
        let mut world = World::with_pods(setup, Chips::one(0));
        world.fault(0, kind, Cure::Reset);
        world.run_till(|world| world.waits_on(0) == Some("process"));
        world.hardware.clients.stop_service(&mut world.cx, NEVER);
        world.crash();
        world.run_for(90);
        assert_eq!(world.story(), ["fenced", "evicting", "resetting in-band", "returned"], "{kind:?}");
        assert!(world.view(0).is_schedulable());
    }
}
