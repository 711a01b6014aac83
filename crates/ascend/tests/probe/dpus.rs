//! How the probe finds and judges an A5's DPUs.

use std::fs;

use chipmedic_ascend::hardware::PhysicalId;

use crate::rig::{RECONCILE, Rig};

const CONFIG: &str = "user/mindx-dl/dpu/dpu-config.json";

fn mapping(rig: &Rig) -> Vec<String> {
    rig.hardware().dpus.as_ref().unwrap().of_chip.values().map(|names| names.join("+")).collect()
}

fn on_chips(chips: std::ops::Range<u32>, fault: &str) -> Vec<String> {
    chips.map(|chip| format!("npu{chip} {fault}")).collect()
}

#[test]
fn on_ub_each_half_has_a_pair() {
    let mut rig = Rig::started("a5");
    assert_eq!(mapping(&rig), [["dpu0+dpu1"; 4], ["dpu2+dpu3"; 4]].concat());
    rig.sim("dpu dpu2 down");
    rig.pass(RECONCILE);
    assert_eq!(rig.faults(), on_chips(4..8, "dpu:ONE_DOWN note"));
    assert_eq!(rig.hardware().dpus.as_ref().unwrap().list[2].operstate, "down");

    fs::remove_file(rig.path("sys/class/net/dpu3")).unwrap();
    rig.pass(RECONCILE);
    assert_eq!(rig.faults(), on_chips(4..8, "dpu:ALL_DOWN isolate"));
}

#[test]
fn on_pcie_the_first_chip_of_a_root_has_its_first_interface() {
    let mut rig = Rig::started("a5 --dpu-bus pcie");
    assert_eq!(mapping(&rig), ["dpu0", "dpu1", "dpu1", "dpu1", "dpu2", "dpu3", "dpu3", "dpu3"]);
    rig.sim("dpu dpu1 down");
    rig.pass(RECONCILE);
    assert_eq!(rig.faults(), on_chips(1..4, "dpu:ALL_DOWN isolate"));
    rig.sim("dpu dpu1 up");
    rig.pass(RECONCILE);
    assert!(rig.faults().is_empty());
}

#[test]
fn a_renamed_interface_is_not_down() {
    let mut rig = Rig::started("a5");
    fs::rename(rig.path("sys/class/net/dpu0"), rig.path("sys/class/net/ens1")).unwrap();
    rig.pass(RECONCILE);
    assert_eq!(rig.hardware().dpus.as_ref().unwrap().of_chip[&PhysicalId(0)], ["dpu1", "ens1"]);
    assert!(rig.faults().is_empty());
}

#[test]
fn a_bad_file_changes_nothing_and_no_file_ends_the_watch() {
    let mut rig = Rig::started("a5");
    rig.sim("dpu dpu0 down");
    fs::write(rig.path(CONFIG), "{").unwrap();
    rig.pass(RECONCILE);
    assert_eq!(rig.faults(), on_chips(0..4, "dpu:ONE_DOWN note"));
    rig.restart();
    rig.pass(RECONCILE);
    assert_eq!((rig.blindness(), rig.faults().len()), (None, 4));

    fs::remove_file(rig.path(CONFIG)).unwrap();
    rig.pass(RECONCILE);
    assert!(rig.faults().is_empty() && rig.hardware().dpus.is_none());
}
