use chipmedic_core::{Binding::*, DeviceId, DeviceInfo, Input, Sighting, Visibility};

use crate::world::{NOTHING, World, chip, readable};

fn two_chips() -> World {
    let mut world = World::new();
    world.bus(&[(0, Ours), (1, Ours)]);
    world.list(vec![readable(chip(0)), readable(chip(1))]);
    world
}

#[test]
fn a_fault_that_is_filed_by_address_follows_its_device_once_that_is_known() {
    let mut world = World::new();
    world.tell("log", Input::Occurred(World::occurrence("STUCK", 1, 0)));
    assert_eq!(world.states(), ["chip@0000:01:00.0 faulty"]);
    world.bus(&[(0, Ours), (1, Ours)]);
    assert_eq!(world.states(), ["chip0 unknown", "chip1 faulty"]);
    world.list(vec![readable(chip(0)), readable(chip(1))]);
    assert_eq!(world.states(), ["chip0 healthy", "chip1 faulty"]);
    assert_eq!(world.node.snapshot().devices[1].device.info.id.as_str(), "UUID-1");
}

#[test]
fn a_lost_device_that_has_only_its_number_left_is_not_a_new_one() {
    let mut world = World::new();
    world.bus(&[(0, Ours), (1, Ours)]);
    let info = DeviceInfo { id: DeviceId::new("chip1"), pci: None, ..chip(1) };
    world.list(vec![readable(chip(0)), Sighting { info, visibility: Visibility::Lost }]);
    assert_eq!(world.states(), ["chip0 healthy", "chip1 faulty"]);
}

#[test]
fn an_empty_list_is_blindness() {
    let mut world = two_chips();
    for _ in 0..2 {
        world.list(Vec::new());
        world.wait(600);
    }
    assert_eq!(world.states(), ["chip0 unknown", "chip1 unknown"]);
}

#[test]
fn a_remembered_device_is_missed_once_the_boots_grace_is_over() {
    let mut world = two_chips();
    world.reboot();
    for wait in [0, 179] {
        world.wait(wait);
        world.list(vec![readable(chip(0))]);
    }
    assert_eq!(world.take_events(), NOTHING);
    world.wait(1);
    world.list(vec![readable(chip(0))]);
    world.list(vec![readable(chip(0)), readable(chip(1))]);
    assert_eq!(world.take_events(), ["+ABSENT", "-ABSENT Cleared"]);
}

#[test]
fn leaving_the_bus_is_a_fault_even_while_the_driver_is_blind() {
    let mut world = two_chips();
    world.list(Vec::new());
    for _ in 0..2 {
        world.bus(&[(0, Ours)]);
        world.wait(2);
    }
    assert_eq!(world.states(), ["chip0 unknown", "chip1 faulty"]);
    world.release("UUID-1");
    world.bus(&[(0, Ours)]);
    assert_eq!(world.states(), ["chip0 unknown"]);
}

#[test]
fn devices_that_belong_to_a_virtual_machine_or_never_showed_on_the_bus_are_not_missed() {
    let mut world = two_chips();
    for _ in 0..3 {
        world.bus(&[(0, Ours), (1, Foreign), (2, Foreign)]);
        world.list(vec![readable(chip(0)), Sighting { info: chip(3), visibility: Visibility::Unreadable }]);
        world.wait(600);
    }
    assert_eq!(world.states(), ["chip0 healthy", "chip1 unknown", "chip3 unknown"]);
}

#[test]
fn state_that_has_moved_to_other_hardware_misses_nothing() {
    let mut world = two_chips();
    world.reboot();
    for _ in 0..2 {
        world.wait(600);
        world.list(vec![readable(chip(5))]);
    }
    world.tell("driver", Input::Seeing);
    assert_eq!(world.states(), ["chip5 healthy"]);
}
