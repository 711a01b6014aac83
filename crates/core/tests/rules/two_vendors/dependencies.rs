//! Whose accelerators a fault of a switch or of the node keeps out of service.

use super::*;

fn with_dependencies(declared: &[(&str, Dependency)]) -> World {
    let mut world = World::new(|policy| {
        policy.recovery.reboots = None;
        policy.dependencies =
            declared.iter().map(|(by, on)| (Vendor::new(*by), [on.clone()].into())).collect();
    });
    world.run_for(2);
    world
}

fn gpu_switch() -> DeviceInfo {
    DeviceInfo {
        id: DeviceId::new("switch-id"),
        kind: DeviceKind::Switch,
        prefix: "switch".into(),
        ..device("gpu")
    }
}

fn blocked(world: &World) -> Vec<&'static str> {
    let is_blocked = |vendor: &&str| {
        let view = world.view(vendor);
        let signs = [view.withdrawn_by.is_some(), view.blocker().is_some(), view.waiting_on.is_some()];
        assert_eq!(signs, [!view.is_schedulable(); 3]);
        assert_eq!(view.state == DeviceState::Healthy, view.is_schedulable());
        !view.is_schedulable()
    };
    VENDORS.into_iter().filter(is_blocked).collect()
}

#[test]
fn a_switch_blocks_only_its_own_vendor_if_that_declares_it_and_else_all() {
    for (declarers, expected) in [(&VENDORS[..], &["gpu"][..]), (&["npu"], &VENDORS), (&[], &VENDORS)] {
        let declared: Vec<_> = declarers.iter().map(|it| (*it, Dependency::Switches)).collect();
        let mut world = with_dependencies(&declared);
        world.log(gpu_switch(), "FABRIC");
        assert_eq!(blocked(&world), expected);
    }
}

#[test]
fn a_node_fault_blocks_the_vendors_that_declare_its_source_and_else_all() {
    for (source, expected) in [("fabric", &["npu"][..]), ("other", &VENDORS)] {
        let mut world = with_dependencies(&[("npu", Dependency::Source(SourceName::new("fabric")))]);
        world.tell(source, Input::NodeReading(vec![Claim::new(Code::new("t", "FABRIC"), "")]));
        assert_eq!(blocked(&world), expected);
    }
}

#[test]
fn the_blocker_is_a_devices_own_withdrawing_fault_before_its_switchs() {
    let mut world = with_dependencies(&[]);
    world.log(gpu_switch(), "FABRIC");
    for (own, blocker) in [("HOT", "FABRIC"), ("STUCK", "STUCK")] {
        world.log(device("gpu"), own);
        assert_eq!(world.view("gpu").blocker().unwrap().code.name(), blocker);
    }
}
