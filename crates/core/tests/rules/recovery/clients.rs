//! The driver's other clients: paused when they alone are in the way, and always let back.

use super::{world::clients::Temper, *};

fn with_client() -> World {
    World::running(Setup { clients: vec![Temper::Pausable], ..gpus_in_pairs() })
}

#[test]
fn clients_are_paused_for_the_call_and_let_back_even_after_a_crash() {
    let mut world = with_client();
    world.fault(0, Kind::Reset, Cure::Reset);
    world.run_till(|world| world.hardware.clients.are_paused);
    world.crash();
    world.run_to("returned");
    assert!(world.resets(0) == 1 && !world.hardware.clients.are_paused);
}

#[test]
fn a_foreign_client_is_named_and_nobody_is_paused() {
    let mut world = with_client();
    world.hardware.clients.start(&world.cx, Temper::Foreign, Chips::one(1), NEVER);
    world.fault(0, Kind::Reset, Cure::Reset);
    world.run_for(60);
    assert_eq!((world.story().len(), world.waits_on(0)), (0, Some("process")));
}

#[test]
fn a_client_that_ignores_the_pause_gets_the_others_paused_ever_more_seldom() {
    let mut world = with_client();
    world.hardware.clients.start(&world.cx, Temper::IgnoresPause, Chips::one(1), NEVER);
    world.fault(0, Kind::Reset, Cure::Reset);
    world.run_for(450);
    assert_eq!(world.times("pausing clients"), 5);
    assert!(world.view(1).is_schedulable() && !world.hardware.clients.are_paused);
}

#[test]
fn a_pause_that_never_reached_the_cluster_is_tried_again() {
    let mut world = with_client();
    world.fault(0, Kind::Reset, Cure::Reset);
    world.run_to("pausing clients");
    world.hardware.clients.start(&world.cx, Temper::IgnoresPause, Chips::one(0), world.in_seconds(12));
    world.cluster.api_down_until = world.in_seconds(12);
    world.run_to("returned");
}
