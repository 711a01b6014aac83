//! When a vendor's device plugin that has dropped a healthy chip is restarted.

use chipmedic_core::{Holder, HolderId, Scope, Update};

use super::{world::policies::Terms, *};

fn want(world: &mut World, terms: Option<Terms>) {
    let plugin = terms.map(|terms| Holder {
        id: HolderId::new("plugin"),
        name: "plugin".to_owned(),
        devices: Chips::one(0).ids(),
        job: None,
        is_evictable: true,
        protection: terms.protection(),
    });
    world.agent.as_mut().unwrap().inbox.push(Message::Update(Update::PluginToRestart(plugin)));
    world.run_for(5);
}

fn is_restarted(world: &World) -> bool {
    world.wanted().plugin_restart.is_some()
}

#[test]
fn it_waits_until_no_chip_is_faulty_or_unread_and_the_brake_allows_it() {
    let mut world = World::with_pods(Setup::of_gpus(), Chips::ALL);
    world.fault(3, Kind::Retire, Cure::At(world.in_seconds(20)));
    world.run_for(5);
    want(&mut world, Some(Terms::None));
    assert!(!is_restarted(&world));
    world.fleet.paused_until = world.in_seconds(40);
    world.run_for(30);
    assert!(world.view(3).is_schedulable() && !is_restarted(&world));
    world.run_till(is_restarted);
    assert_eq!(
        (world.story(), world.times("slot taken"), world.pods().len()),
        (vec!["restarting the plugin"], 0, 4)
    );
    assert!(Chips::ALL.iter().all(|chip| world.view(chip).is_schedulable()));
    world.hardware.driver_blind_until = NEVER;
    world.run_for(10);
    assert!(!is_restarted(&world));
}

#[test]
fn its_budget_outlasts_the_agents_restarts() {
    let mut world = World::running(Setup::of_gpus());
    for _ in 0..5 {
        want(&mut world, Some(Terms::None));
        world.crash();
        world.run_for(20);
    }
    assert_eq!(world.story(), ["restarting the plugin"; 3]);
}

#[test]
fn it_is_left_alone_in_a_rehearsal_and_if_it_may_never_be_evicted() {
    for (scope, terms) in [(Scope::Rehearsal, Terms::None), (Scope::Idle, Terms::AsksNever)] {
        let mut setup = Setup::of_gpus();
        setup.policy.recovery.scope = scope;
        let mut world = World::running(setup);
        want(&mut world, Some(terms));
        assert!(!is_restarted(&world) && world.story().is_empty());
    }
}
