//! The repairer, and the watcher while it works.

#![allow(unsafe_code, reason = "some C functions are replaced")]

use std::{
    ffi::c_void,
    ops::Range,
    sync::atomic::{AtomicI32, Ordering},
};

use chipmedic_ascend::hardware::{CardId, DieId, Hardware, LogicId, PhysicalId};
use chipmedic_core::{Boot, Channel, DeviceId, DeviceOp, Devices, Occupancy, Outcome, ResetDriver};
use chipmedic_simulator::dcmi::symbol;
use serde_json::json;

use crate::{
    odd_libraries::replacing,
    rig::{RECONCILE, Rig},
};

fn npu(physical: u32) -> DeviceId {
    PhysicalId(physical).device_id()
}

fn npus(ids: Range<u32>) -> Devices {
    ids.map(npu).collect()
}

fn is_unknown(occupancy: Occupancy, cause: &str) -> bool {
    matches!(occupancy, Occupancy::Unknown(text) if text.contains(cause))
}

/// Makes the description one from before `physical` left and the ids closed up behind it.
fn put_back(hardware: &mut Hardware, physical: u32) {
    let mut chip = hardware.chips[0].clone();
    chip.physical = PhysicalId(physical);
    chip.seat = chip.seat.map(|_| (CardId(physical), DieId(0)));
    hardware.chips.insert(physical as usize, chip);
    hardware.chips.iter_mut().for_each(|chip| chip.logic = LogicId(chip.physical.0));
}

#[test]
fn on_every_card_a_reset_takes_down_just_its_group() {
    let models =
        ["910a", "910b", "910b --chips 16", "910b-infer", "910b-infer-hccs", "a3", "a5", "310p", "310p-duo"];
    for model in models {
        let rig = Rig::started(&format!("{model} --shift-physical 4 --skip-physical 5 --reset-time 0s"));
        for chips in rig.hardware().reset_groups(rig.hardware().usage(false), None) {
            let group: Devices = chips.iter().map(|id| id.device_id()).collect();
            let (culprit, off_bus) = (chips.last().unwrap().device_id(), Default::default());
            let op = DeviceOp::Reset { culprit, group: group.clone(), off_bus, channel: Channel::InBand };
            assert_eq!(op.run(&rig.repairer(), &|_| true), Outcome::Done, "{model}");
            let names: Vec<_> = chips.iter().map(|id| format!("npu{id}")).collect();
            assert_eq!(rig.logged("reset").last().unwrap()["devices"], json!(names), "{model}");
            assert!(group.iter().all(|id| rig.repairer().boot(id) == Boot::Ready), "{model}");
        }
    }
}

#[test]
fn only_an_empty_list_is_idle() {
    for model in ["910b", "a5"] {
        let rig = Rig::started(model);
        for command in ["busy npu1 64", "busy npu2 unknown", "fault npu3 ascend:40F84E00", "unplug npu4"] {
            rig.sim(command);
        }
        let repairer = rig.repairer();
        let occupancy = |id| repairer.occupancy(&npu(id));
        let pids = (5_000_100..5_000_164).collect();
        assert_eq!([0, 1, 3].map(occupancy), [Occupancy::Idle, Occupancy::Busy(pids), Occupancy::NotReady]);
        assert!(is_unknown(occupancy(2), "_info failed with status -8009"));
        assert!(is_unknown(occupancy(4), "-8008") && is_unknown(occupancy(9), "no NPU"));
        rig.sim("driver down");
        assert!(is_unknown(occupancy(3), "-8005"));
    }
}

#[test]
fn an_absurd_count_of_processes_is_unknown() {
    unsafe extern "C" fn processes(card: i32, _: i32, _: *mut u8, count: *mut i32) -> i32 {
        // SAFETY: the repairer passes a place for the count.
        unsafe { count.write(if card == 0 { i32::MAX } else { -1 }) };
        0
    }
    let rig = Rig::started("910b");
    let repairer = rig.repairer_with(replacing!("dcmi_get_device_resource_info", processes), |_| {});
    assert!([0, 1].iter().all(|id| is_unknown(repairer.occupancy(&npu(*id)), "impossible")));
}

#[test]
fn a_chip_is_followed_to_its_new_ids_and_its_heir_is_left_alone() {
    let rig = Rig::started("a5 --skip-physical 2");
    rig.sim("busy npu3 1");
    let repairer = rig.repairer_with(symbol, |hardware| put_back(hardware, 2));
    assert_eq!(repairer.occupancy(&npu(3)), Occupancy::Busy(vec![5_000_300]));
    assert!(is_unknown(repairer.occupancy(&npu(2)), "npu3's"));
    assert_eq!(repairer.boot(&npu(2)), Boot::Pending);
    assert!(repairer.reset(&npu(2), Channel::InBand).is_err() && repairer.rescan(&npu(2)).is_err());

    // The description has caught up, and now the heir cannot be looked up either.
    rig.sim("lose npu3");
    let repairer = rig.repairer_with(symbol, |hardware| {
        put_back(hardware, 2);
        hardware.chips[3..].iter_mut().for_each(|chip| chip.logic.0 -= 1);
    });
    assert!(repairer.reset(&npu(2), Channel::InBand).is_err());
    assert_eq!((rig.logged("reset").len(), rig.logged("rescan").len()), (0, 0));
}

#[test]
fn ids_that_shift_within_or_into_the_group_are_an_objection() {
    for (gone, objects_to) in [(1, [true, true]), (3, [true, true]), (5, [false, true]), (7, [false, false])]
    {
        let rig = Rig::started(&format!("910a --skip-physical {gone}"));
        let repairer = rig.repairer_with(symbol, |hardware| put_back(hardware, gone));
        let objects = [0, 4].map(|first| repairer.objection(&npu(first), &npus(first..first + 4)).is_some());
        assert_eq!(objects, objects_to, "{gone}");
    }
}

#[test]
fn an_unknown_chip_is_an_objection_but_a_silent_one_is_not() {
    let rig = Rig::started("910a");
    let objection = |repairer: &dyn ResetDriver| repairer.objection(&npu(0), &npus(0..4));
    let unaware = rig.repairer_with(symbol, |hardware| hardware.chips.truncate(7));
    assert!(objection(&unaware).unwrap().contains("npu7"));
    for command in ["lose npu7", "lose npu0", "unplug npu1", "unplug npu2 --keep-on-bus"] {
        rig.sim(command);
    }
    assert!(objection(&unaware).unwrap().contains("unknown device 7"));
    assert_eq!(objection(&rig.repairer()), None);
    assert!(rig.repairer().objection(&npu(4), &npus(0..4)).is_some());
}

#[test]
fn a_shift_is_seen_even_when_the_list_fails() {
    extern "C" fn cards(_: *mut i32, _: *mut i32, _: i32) -> i32 {
        -8005
    }
    let rig = Rig::started("910a --skip-physical 1");
    let repairer = rig.repairer_with(replacing!("dcmi_get_card_list", cards), |it| put_back(it, 1));
    assert!(repairer.objection(&npu(0), &npus(0..4)).unwrap().contains("npu2"));
}

#[test]
fn a_group_must_hold_all_of_the_cards_that_go_down() {
    for (model, group, bystander) in [("a3", 0..2, "npu2"), ("a3", 0..3, "npu3"), ("310p-duo", 1..2, "npu0")]
    {
        let objection = Rig::started(model).repairer().objection(&npu(1), &npus(group));
        assert!(objection.unwrap().contains(bystander), "{model}");
    }
}

#[test]
fn a_dropped_card_is_reset_and_rescanned_through_its_old_ids() {
    for model in ["a3", "a5"] {
        let rig = Rig::started(&format!("{model} --reset-time 0s"));
        rig.sim("fault npu5 ascend:40F84E00");
        rig.sim("resets --in-band fail");
        let error = rig.repairer().reset(&npu(5), Channel::InBand).unwrap_err();
        assert!(error.contains("reset") && error.contains("-8005"), "{error}");
        assert_eq!(rig.repairer().reset(&npu(5), Channel::OutOfBand), Ok(()));
        assert_eq!((rig.repairer().boot(&npu(5)), rig.logged("rescan").len()), (Boot::Pending, 0));
        assert_eq!(rig.repairer().rescan(&npu(5)), Ok(()));
        assert_eq!((rig.repairer().boot(&npu(5)), rig.subscriptions()), (Boot::Ready, 1));
    }
}

#[test]
fn without_a_channel_no_out_of_band_reset_is_tried() {
    let rig = Rig::started("310p");
    let error = rig.repairer().reset(&npu(0), Channel::OutOfBand).unwrap_err();
    assert!(error.ends_with("dcmi_get_device_outband_channel_state gives the state 0"), "{error}");
    assert!(rig.logged("reset_refused").is_empty());
}

#[test]
fn only_status_16_is_booted_and_then_the_network_decides() {
    /// The result, or if negative the call's status.
    static ANSWER: AtomicI32 = AtomicI32::new(0);
    unsafe extern "C" fn answer(_: i32, _: i32, out: *mut i32) -> i32 {
        let answer = ANSWER.load(Ordering::Relaxed);
        // SAFETY: the repairer passes a place for the result.
        unsafe { out.write(answer) };
        answer.min(0)
    }
    let rig = Rig::started("910b");
    let boot = |repairer: &dyn ResetDriver, answer| {
        ANSWER.store(answer, Ordering::Relaxed);
        repairer.boot(&npu(0))
    };
    let status = rig.repairer_with(replacing!("dcmi_get_device_boot_status", answer), |_| {});
    assert_eq!([3, -8009, 16].map(|it| boot(&status, it)), [Boot::Pending, Boot::Pending, Boot::Ready]);
    let network = rig.repairer_with(replacing!("dcmi_get_device_network_health", answer), |_| {});
    assert_eq!([0, 6, -8255].map(|it| boot(&network, it)), [Boot::Ready; 3]);
    assert_eq!([3, -8005].map(|it| boot(&network, it)), [Boot::NoNetwork; 2]);
    let lacking =
        rig.repairer_with(replacing!("dcmi_get_device_network_health", std::ptr::null::<u8>()), |_| {});
    assert_eq!(lacking.boot(&npu(0)), Boot::Ready);
}

#[test]
fn the_watcher_reads_the_chips_again_after_a_reset_of_a_ring_or_of_the_node() {
    for model in ["a3", "910b", "a5", "a5 --chips 1", "910b --old-driver"] {
        for channel in [Channel::InBand, Channel::OutOfBand] {
            let mut rig = Rig::started(&format!("{model} --reset-time 0s"));
            let before = rig.hardware().clone();
            // The chips stay down until the watcher has had a good look at them.
            rig.sim("resets --in-band no-boot --times 1");
            rig.repairer().reset(&npu(0), channel).unwrap();
            rig.pass(RECONCILE * 3);
            assert!(rig.healthy() < before.chips.len(), "{model} {channel:?}");
            match channel {
                Channel::InBand => rig.repairer().reset(&npu(0), channel).unwrap(),
                Channel::OutOfBand => rig.repairer().rescan(&npu(0)).unwrap(),
            }
            rig.pass(RECONCILE * 3);
            let after = (rig.blindness(), rig.faults(), rig.healthy(), rig.hardware());
            assert_eq!(after, (None, vec![], before.chips.len(), &before), "{model} {channel:?}");
            rig.sim("fault npu0 ascend:80E18402 --no-event");
            rig.pass(RECONCILE);
            assert_eq!(rig.faults(), ["npu0 ascend:80E18402 isolate"], "{model} {channel:?}");
        }
    }
}

#[test]
fn only_the_processes_of_the_pods_that_leave_are_taken_to_go() {
    let (rig, uid) = (Rig::started("910b"), "0b3510b0-b46e-e1da-3170-17a6205738d1");
    rig.sim("busy npu1 2");
    let Occupancy::Busy(pids) = rig.repairer().occupancy(&npu(1)) else { panic!("it is not busy") };
    for (pid, cgroup) in pids.iter().zip([format!("0::/kubepods/pod{uid}/main"), "0::/user.slice".to_owned()])
    {
        std::fs::write(rig.path(&format!("proc/{pid}/cgroup")), cgroup).unwrap();
    }
    let leaving = [chipmedic_core::HolderId::new(uid)].into();
    assert_eq!(rig.repairer().occupancy_without(&npu(1), &leaving), Occupancy::Busy(vec![pids[1]]));
}
