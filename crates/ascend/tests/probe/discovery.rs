//! How the probe lists and describes chips.

use chipmedic_ascend::{
    dcmi::{Settings, Watcher},
    hardware::{AiCores, CardId, CardType, DieId, LogicId, PhysicalId, SuperPod},
};
use chipmedic_core::{BlindCause, Input, ProbeMessage};

use crate::rig::{RECONCILE, Rig, seconds};

#[test]
fn every_model_is_described_and_healthy() {
    let a3 = SuperPod { id: 7, size: 384, kind: 0, server_index: 2, rack: -1 };
    let a5 = SuperPod { id: 5, size: 64, kind: 1, server_index: 2, rack: 3 };
    for (model, card, chips, hbm_gb, pod, subscriptions) in [
        ("910a", CardType::Ascend910A, 8, Some(32), None, 1),
        ("910b", CardType::A2, 8, Some(64), None, 1),
        ("910b-infer", CardType::A2, 8, Some(32), None, 1),
        ("a3", CardType::A3, 16, Some(64), Some(a3), 1),
        ("a5", CardType::A5, 8, Some(128), Some(a5), 1),
        ("310p", CardType::Ascend310P, 8, None, None, 0),
    ] {
        let mut rig = Rig::started(model);
        rig.pass(RECONCILE * 2);
        let hardware = rig.hardware();
        let found = (hardware.card, hardware.chips.len(), hardware.hbm_mb, hardware.super_pod);
        assert_eq!(found, (card, chips, hbm_gb.map(|gb| gb * 1024), pod), "{model}");
        assert_eq!(
            (rig.healthy(), rig.faults(), rig.subscriptions()),
            (chips, vec![], subscriptions),
            "{model}"
        );
        let chip = &hardware.chips[5];
        assert_eq!(chip.address, hbm_gb.map(|_| [198, 51, 100, 6].into()), "{model}");
        assert_eq!(chip.super_device_id, pod.map(|_| 0x80_0005), "{model}");
        assert_eq!((chip.pci.unwrap().to_string(), chip.numa_node), ("0000:82:00.0".to_owned(), Some(1)));
        match card {
            CardType::A3 => assert_eq!(chip.seat, Some((CardId(2), DieId(1)))),
            CardType::A5 => assert_eq!(chip.seat, None),
            CardType::Ascend310P => assert_eq!(chip.product.as_deref(), Some("Atlas 300I Pro")),
            _ => {}
        }
    }
}

#[test]
fn the_description_comes_before_the_reading_and_sight_after_it() {
    let mut rig = Rig::new("910b");
    rig.sim("fault npu1 ascend:80E18402");
    rig.poll();
    let said: Vec<_> =
        rig.said.iter().filter(|message| !matches!(message, ProbeMessage::Calling(_))).collect();
    let [
        ProbeMessage::Description(_),
        ProbeMessage::Input(Input::Reading(first)),
        ProbeMessage::Input(Input::Seeing),
        ProbeMessage::Processes(_),
    ] = said[..]
    else {
        panic!("{said:?}");
    };
    assert_eq!((first.devices.len(), first.findings.len()), (8, 1));

    rig.pass(RECONCILE);
    let is_news =
        |message: &_| matches!(message, ProbeMessage::Description(_) | ProbeMessage::Input(Input::Seeing));
    assert!(!rig.said.iter().any(is_news) && rig.readings().len() == 1);
}

#[test]
fn vnpus_and_ipv6_addresses_are_read() {
    let rig = Rig::started("910a --ipv6 --vnpu npu1=vir04,vir08");
    let chip = &rig.hardware().chips[1];
    let vnpus: Vec<_> =
        chip.vnpus.iter().map(|vnpu| (vnpu.id.0, vnpu.template.as_str(), vnpu.group)).collect();
    assert_eq!(vnpus, [(116, "vir04", 0), (117, "vir08", 1)]);
    assert_eq!(chip.address, "2001:db8::2".parse().ok());
    assert_eq!(rig.hardware().ai_cores, AiCores::Count(32));
}

#[test]
fn chips_go_by_physical_id_where_logic_ids_differ() {
    for model in ["910b", "a5"] {
        let mut rig = Rig::started(&format!("{model} --skip-physical 2"));
        assert_eq!(rig.hardware().chip(PhysicalId(3)).unwrap().logic, LogicId(2));
        rig.event("fault npu4 ascend:80E18402");
        assert_eq!(rig.faults(), ["npu4 ascend:80E18402 isolate"], "{model}");
    }
}

#[test]
fn a_late_driver_and_a_late_chip_are_published() {
    for model in ["910b", "a5"] {
        let mut rig = Rig::new(model);
        rig.sim("driver down");
        rig.poll();
        assert!(rig.blindness().unwrap().to_string().contains("init failed with status -8005"));
        rig.sim("driver empty");
        rig.pass(RECONCILE);
        assert_eq!(rig.blindness(), Some(BlindCause::NoDevices));

        rig.sim("unplug npu6 --keep-on-bus");
        rig.sim("driver ok");
        rig.pass(RECONCILE * 4);
        assert_eq!((rig.healthy(), rig.hardware().chips.len()), (7, 7));
        rig.sim("plug npu6");
        rig.pass(RECONCILE);
        assert_eq!((rig.healthy(), rig.subscriptions()), (8, 1));
        assert_eq!(rig.hardware().chips[6].address, Some([198, 51, 100, 7].into()));
    }
}

#[test]
fn a_dropped_chip_stays_listed_and_fails_no_other() {
    for model in ["910b --vnpu npu0=vir05_1c_16g", "a3", "a5"] {
        let mut rig = Rig::started(model);
        let before = rig.hardware().clone();
        rig.sim("lose npu0");
        rig.pass(RECONCILE);
        assert_eq!(rig.faults(), ["npu0 ascend:40F84E00 reset"], "{model}");
        rig.restart();
        rig.pass(seconds(7.0));
        assert_eq!(rig.faults(), ["npu0 ascend:40F84E00 reset"], "{model}");
        assert_eq!((rig.hardware(), rig.healthy()), (&before, before.chips.len() - 1));
        rig.sim("plug npu0");
        rig.pass(RECONCILE * 2);
        assert_eq!(rig.healthy(), before.chips.len());
    }
}

#[test]
fn a_chip_that_leaves_the_list_is_missing() {
    for model in ["910b", "a3", "a5"] {
        let mut rig = Rig::started(model);
        rig.sim("unplug npu3");
        rig.pass(RECONCILE * 3);
        assert_eq!(rig.faults(), ["npu3 device:MISSING reboot"], "{model}");
        assert!(rig.hardware().chip(PhysicalId(3)).is_some());
    }
}

#[test]
fn when_no_card_is_ready_all_have_dropped() {
    let mut rig = Rig::started("910b --chips 2");
    rig.sim("lose npu0");
    rig.sim("lose npu1");
    rig.pass(RECONCILE);
    assert_eq!(rig.faults(), ["npu0 ascend:40F84E00 reset", "npu1 ascend:40F84E00 reset"]);
    rig.restart();
    assert_eq!(rig.blindness(), None);
}

#[test]
fn a_library_that_is_not_there_is_named() {
    let mut rig = Rig::new("910b");
    let settings = Settings { library: Some(rig.path("absent.so")), ..rig.settings.clone() };
    rig.watcher = Watcher::new(settings, None, None);
    rig.poll();
    assert!(rig.blindness().unwrap().to_string().contains("absent.so"));
}
