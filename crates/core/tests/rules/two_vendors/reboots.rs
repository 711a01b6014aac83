//! A reboot takes down every vendor's devices, so it must hear from all of them.

use super::*;

#[test]
fn a_process_on_either_vendors_device_bars_the_drain_and_the_reboot() {
    for (busy, has_pod) in VENDORS.into_iter().flat_map(|it| [(it, true), (it, false)]) {
        let mut world = World::new(|_| {});
        world.side(busy).is_busy = true;
        world.side("gpu").holders.extend(has_pod.then(|| pod(&["gpu"], true)));
        world.fault("gpu", "WEDGED");
        world.run_for(30);
        let process = WaitingOn::Processes { device: device(busy).id, pids: vec![4711] };
        assert_eq!(world.view("gpu").waiting_on, Some(process));
        assert!(!world.has_evicted() && !world.is_reboot_asked());
        (world.side(busy).is_busy, world.side("gpu").holders) = (false, Vec::new());
        world.run_for(10);
        assert!(world.is_reboot_asked());
    }
}

#[test]
fn an_idle_answer_is_renewed_while_the_other_driver_is_slow() {
    let mut world = World::new(|_| {});
    world.side("npu").is_slow = true;
    world.fault("gpu", "WEDGED");
    world.run_for(10);
    world.side("gpu").is_busy = true;
    world.run_for(10);
    world.side("npu").is_slow = false;
    world.run_for(10);
    assert!(!world.is_reboot_asked());
}

#[test]
fn an_idle_answer_from_before_a_break_in_the_drain_evicts_nobody() {
    let mut world = World::new(|_| {});
    (world.side("gpu").holders, world.side("npu").is_slow) = (vec![pod(&["gpu"], true)], true);
    world.fault("gpu", "WEDGED");
    world.run_for(10);
    world.tell("log", Input::Blind(BlindCause::NoData));
    world.run_for(60);
    (world.side("gpu").is_slow, world.side("npu").is_slow) = (true, false);
    world.tell("log", Input::Seeing);
    world.run_for(10);
    assert!(!world.has_evicted());
}

#[test]
fn a_reboot_cordons_nothing_while_the_other_vendors_allocator_is_silent() {
    let mut world = World::new(|_| {});
    world.side("npu").is_allocator_silent = true;
    world.fault("gpu", "WEDGED");
    world.run_for(30);
    assert_eq!(world.view("gpu").waiting_on, Some(WaitingOn::Allocations));
    assert!(world.milestones.is_empty(), "{:?}", world.milestones);
    world.side("npu").is_allocator_silent = false;
    world.run_for(10);
    assert!(world.is_reboot_asked());
}

#[test]
fn devices_that_no_driver_lists_bar_the_reboot() {
    let mut world = World::new(|_| {});
    world.side("npu").is_blind = true;
    world.fault("npu", "HOT");
    world.fault("gpu", "WEDGED");
    world.run_for(330);
    assert!(matches!(world.milestones[..], [Milestone::Draining, Milestone::GaveUp { .. }]));
}

#[test]
fn a_reboot_is_judged_only_once_the_culprits_own_driver_is_up() {
    let mut world = World::new(|_| {});
    world.fault("gpu", "WEDGED");
    world.run_for(10);
    world.side("gpu").is_blind = true;
    world.restart("second");
    world.run_for(300);
    world.side("gpu").is_blind = false;
    world.run_for(2);
    assert!(matches!(world.milestones.last(), Some(Milestone::Returned { .. })));
}
