//! Groups, allocations and reset calls are each vendor's own.

use super::*;

#[test]
fn a_reset_goes_on_while_the_other_vendors_allocator_is_silent_or_incomplete() {
    for ((ours, other), is_silent) in PAIRS.into_iter().flat_map(|it| [(it, true), (it, false)]) {
        let mut world = World::new(|_| {});
        (world.side(other).is_allocator_silent, world.side(other).is_incomplete) = (is_silent, true);
        VENDORS.into_iter().for_each(|vendor| world.fault(vendor, "STUCK"));
        world.run_for(30);
        assert_eq!((world.side(ours).resets, world.side(other).resets), (1, 0));
        assert!(world.view(ours).is_schedulable());
        assert_eq!(world.view(other).waiting_on, Some(WaitingOn::Allocations));
    }
}

#[test]
fn one_vendors_groups_neither_erase_nor_stand_for_the_others() {
    let mut world = World::without_groups(|_| {});
    world.send_groups("gpu");
    world.fault("npu", "STUCK");
    assert_eq!(world.view("npu").waiting_on, Some(WaitingOn::Data));
    world.update(Update::ResetGroups { backend: Vendor::new("npu"), groups: Vec::new() });
    assert_eq!(world.view("npu").waiting_on, Some(WaitingOn::Means));
    assert_eq!(world.view("gpu").group, [device("gpu").id].into());
}

#[test]
fn an_undeclared_allocator_confirms_nothing_and_a_waived_fence_needs_none() {
    for (fence, resets) in [(Fence::Required, 0), (Fence::Waived, 1)] {
        let mut world = World::new(|policy| {
            policy.recovery.allocators.remove(&AllocatorName::new("gpu"));
            policy.recovery.fence = fence;
        });
        world.fault("gpu", "STUCK");
        world.run_for(30);
        assert_eq!(world.side("gpu").resets, resets);
    }
}

#[test]
fn every_allocator_that_covers_a_device_must_confirm_its_fence() {
    let mut world =
        World::new(|it| _ = it.recovery.allocators.insert(AllocatorName::new("npu"), Coverage::Node));
    world.fault("gpu", "STUCK");
    world.side("npu").is_allocator_silent = true;
    world.run_for(30);
    assert_eq!(world.view("gpu").waiting_on, Some(WaitingOn::Fence));
    world.side("npu").is_allocator_silent = false;
    world.run_for(30);
    assert_eq!(world.side("gpu").resets, 1);
}

#[test]
fn a_pod_that_two_allocators_list_is_evicted_once_and_only_if_both_allow_it() {
    for ((ours, other), code) in PAIRS.into_iter().flat_map(|it| [(it, "STUCK"), (it, "WEDGED")]) {
        let mut world = World::new(|_| {});
        world.side(ours).holders = vec![pod(&[ours], true)];
        world.side(other).holders = vec![pod(&[other], false)];
        world.fault(ours, code);
        world.run_for(30);
        assert_eq!(world.view(ours).waiting_on, Some(WaitingOn::Holders(vec!["pod".to_owned()])));
        world.side(other).holders = vec![pod(&[other], true)];
        world.run_for(30);
        assert_eq!(world.milestones[1..], [Milestone::Evicting { holder: "pod".to_owned() }]);
    }
}

#[test]
fn a_reset_call_that_hangs_does_not_hold_up_the_other_vendors() {
    let mut world = World::new(|_| {});
    world.side("gpu").reset_hangs = true;
    world.fault("gpu", "STUCK");
    world.run_for(10);
    world.fault("npu", "STUCK");
    world.run_for(30);
    assert_eq!(world.view("gpu").waiting_on, Some(WaitingOn::Reset(Method::InBand)));
    assert!(world.view("npu").is_schedulable());
}

#[test]
fn pausing_one_vendors_clients_excuses_no_blind_source_of_the_other() {
    let mut world = World::new(|policy| policy.recovery.can_pause_clients = true);
    let client = Client { pid: 1, name: "exporter".to_owned(), is_pausable: true, serves: None };
    world.side("gpu").clients = vec![client];
    world.fault("gpu", "STUCK");
    world.run_for(10);
    assert!(world.node.snapshot().recovery.pauses_clients);

    // A second source of the NPU reports a fault, and goes blind once the reset has begun.
    let sighting = Sighting { info: device("npu"), visibility: Visibility::Readable(Verdict::default()) };
    let (claim, cursor) = (Claim::new(Code::new("t", "STUCK"), ""), Cursor(0));
    world.tell("monitor", Input::Reading(Reading { devices: vec![sighting], ..Reading::default() }));
    world.tell("monitor", Input::Seeing);
    let occurrence = Occurrence { device: device("npu"), claim, age: Default::default(), cursor };
    world.tell("monitor", Input::Occurred(occurrence));
    world.run_for(1);
    assert_eq!(world.view("npu").hold, Some(SchedulingHold::Fenced));
    world.tell("monitor", Input::Blind(BlindCause::NoData));
    world.run_for(30);
    assert_eq!(world.side("npu").resets, 0);
}

/// A pod with a GPU and an NPU, whose launcher follows notices about the NPU.
fn with_job() -> World {
    let mut world = World::new(|policy| policy.recovery.scope = Scope::Jobs);
    let ranks = [(device("npu").id, Rank(0))].into();
    let job = Job { name: JobName::new("job"), ranks, is_one_unit: true, needs_network: false };
    world.side("npu").holders = vec![Holder { job: Some(job), ..pod(&["npu"], false) }];
    world.side("gpu").holders = vec![pod(&["gpu"], false)];
    world.fault("npu", "STUCK");
    world
}

#[test]
fn a_job_is_recovered_on_the_devices_of_its_own_allocator() {
    let mut world = with_job();
    world.side("gpu").is_busy = true;
    world.run_for(60);
    assert_eq!((world.side("npu").resets, world.side("gpu").resets), (1, 0));
    assert!(matches!(world.milestones.last(), Some(Milestone::JobRecovered { .. })));
}

#[test]
fn a_job_yields_only_the_devices_that_it_was_told_about() {
    let mut world = with_job();
    let mut group = World::group("npu");
    group.devices.insert(DeviceId::new("npu-other"));
    world.side("gpu").holders[0].devices.insert(DeviceId::new("npu-other"));
    world.update(Update::ResetGroups { backend: Vendor::new("npu"), groups: vec![group] });
    world.run_for(30);
    assert_eq!(world.view("npu").waiting_on, Some(WaitingOn::Holders(vec!["pod".to_owned()])));
}

#[test]
fn a_job_that_failed_gets_no_second_recovery_when_the_other_allocator_reports_first() {
    let mut world = with_job();
    world.side("npu").is_busy = true;
    world.run_for(120);
    assert!(matches!(world.milestones.last(), Some(Milestone::JobFailed { .. })));
    world.milestones.clear();
    world.restart("first");
    world.run_for(60);
    assert_eq!(world.milestones, []);
}

#[test]
fn one_vendors_short_boot_wait_fails_no_device_of_the_other() {
    let mut world = World::new(|_| {});
    let waits = chipmedic_core::Waits { boot: std::time::Duration::from_secs(20), ..Default::default() };
    world.update(Update::Waits { backend: Vendor::new("npu"), waits });
    for vendor in VENDORS {
        world.side(vendor).is_booting = true;
        world.fault(vendor, "STUCK");
    }
    world.run_for(30);
    let failures = world.milestones.iter().filter(|it| matches!(it, Milestone::ResetFailed { .. }));
    assert_eq!(
        failures.count(),
        1,
        "{:?} {:?}",
        world.milestones,
        VENDORS.map(|it| world.view(it).waiting_on)
    );
    assert!(matches!(world.view("gpu").waiting_on, Some(WaitingOn::Boot { .. })));
}
