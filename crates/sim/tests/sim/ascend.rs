//! Ascend nodes, through `libdcmi` and their files.

use std::{fs, process::Command};

use chipmedic_simulator::dcmi;

use crate::{
    Sim,
    dcmi_client::{
        Chip::{V1, V2},
        *,
    },
    eventually,
};

pub const FAULT: u32 = 0x80E1_8402;
pub const RECOVERED: u8 = 0;
const OCCURRED: u8 = 1;
pub const ONE_OFF: u8 = 2;

pub fn hccn_tool(sim: &Sim, physical: &str) -> Option<String> {
    let tool = sim.node.root_dir().join("usr/local/Ascend/driver/tools/hccn_tool");
    // Through `sh`: a script that another thread's child still has open for writing cannot be run.
    let output = Command::new("/bin/sh").arg(tool).args(["-i", physical, "-link", "-g"]).output().unwrap();
    output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
}

#[test]
fn logic_ids_close_up_where_physical_ids_do_not() {
    let (_sim, _lock) = attach("--node a3 --chips 6 --shift-physical 8 --skip-physical 10");
    assert_eq!(enumerate(), [[4, 0, 0, 8], [4, 1, 1, 9], [5, 0, 2, 11], [6, 0, 3, 12], [6, 1, 4, 13]]);
    assert_eq!(query(V1(5, 0), "dcmi_get_netdev_brother_device", 4).unwrap().word(0), 4);
    assert_eq!(health(V1(5, 1)), Err(-8007));
    assert_eq!(cards(2), Err(-8001));
}

#[test]
fn each_model_says_what_it_is() {
    for (model, chip, name, board) in [
        ("910a", V1(1, 0), "910A", 0x02),
        ("910b", V1(1, 0), "910B3", 0x30),
        ("910b-infer", V1(1, 0), "910B4", 0x28),
        ("910b-infer-hccs", V1(1, 0), "910B4", 0x69),
        ("310p-duo", V1(32, 1), "310P3", 0x64),
        ("a3", V1(7, 1), "Ascend910", 0xb1),
        ("310p", V1(16, 0), "310P3", 0x64),
    ] {
        let (_sim, _lock) = attach(&format!("--node {model}"));
        assert_eq!(query(chip, "dcmi_get_device_chip_info_v2", 132).unwrap().text(32), name);
        assert_eq!(query(chip, "dcmi_get_device_board_info", 16).unwrap().word(0), board);
        assert_eq!(query(chip, "dcmi_get_device_boot_status", 4).unwrap().word(0), 16);
    }
}

#[test]
fn a_node_has_only_its_own_functions() {
    let names = ["dcmi_init", "dcmi_subscribe_fault_event", "dcmiv2_init", "dcmiv2_subscribe_fault_event"];
    let found = || names.map(|name| dcmi::symbol(name).is_some());
    for (options, wanted) in [
        ("--node 910b", [true, true, false, false]),
        ("--node 910b --old-driver", [true, false, false, false]),
        ("--node a5", [false, false, true, true]),
    ] {
        let (_sim, _lock) = attach(options);
        assert_eq!(found(), wanted, "{options}");
        let nvidia = Sim::new("--node h100");
        dcmi::attach(nvidia.node.clone());
        assert_eq!(found(), [false; 4]);
    }
    let (_nvidia, _lock) = crate::client::attach("--node h100");
    let ascend = Sim::new("--node 910b");
    chipmedic_simulator::dcgm::attach(ascend.node.clone());
    assert_eq!(chipmedic_simulator::dcgm::symbol("dcgmInit"), None);
}

#[test]
fn an_a5_knows_its_super_pod_and_its_one_address_family() {
    let (_sim, _lock) = attach("--node a5 --ipv6 --skip-physical 0");
    let pod = device_info(V2(0), 12, 1, 48, 0).unwrap();
    assert_eq!([0, 4, 8, 12, 16, 20].map(|offset| pod.word(offset)), [0x80_0001, 64, 5, 2, 3, 1]);
    assert_eq!(device_info(V2(0), 12, 1, 44, 0), Err(-8001));
    assert_eq!(ip(V2(0), 0), Err(-8023));
    assert_eq!(ip(V2(0), 1).unwrap()[..16], "2001:db8::2".parse::<std::net::Ipv6Addr>().unwrap().octets());
}

#[test]
fn static_vnpus_are_listed_with_their_templates() {
    let (sim, _lock) = attach("--node 910a --vnpu npu1=vir04,vir16");
    let total = device_info(V1(1, 0), 52, 1, 360, 0).unwrap();
    assert_eq!([0, 4, 8, 208].map(|offset| total.word(offset)), [2, 116, 117, 32_f32.to_bits()]);
    assert_eq!(device_info(V1(1, 0), 52, 2, 224, 0).unwrap().word(72), 12_f32.to_bits());
    let vnpu = device_info(V1(1, 0), 52, 0, 264, 117).unwrap();
    assert_eq!((vnpu.text(8).as_str(), vnpu.word(72)), ("vir16", 1));
    assert!(sim.node.root_dir().join("dev/vdavinci117").exists());
}

#[test]
fn events_carry_logic_ids_and_are_not_replayed() {
    let (sim, _lock) = attach("--node 910b --skip-physical 1");
    sim.run("fault npu0 ascend:80E21007");
    let events = subscribe(V1(-1, -1), None).unwrap();
    sim.run("fault npu3 ascend:80e18402 --severity 3");
    assert_eq!(events.next(), (FAULT, 2, 3, OCCURRED));
    sim.run("fault npu3 ascend:A --no-event");
    sim.run("fault npu3 ascend:B --once");
    assert_eq!(events.next(), (0xB, 2, 2, ONE_OFF));
    assert_eq!((codes(V1(3, 0)), health(V1(3, 0))), (Ok(vec![FAULT, 0xA]), Ok(3)));
    sim.run("clear npu0 --no-event");
    sim.run("clear npu3 ascend:80E18402");
    assert_eq!(events.next(), (FAULT, 2, 3, RECOVERED));
    assert_eq!((codes(V1(3, 0)), codes(V1(0, 0))), (Ok(vec![0xA]), Ok(vec![])));
}

#[test]
fn every_end_of_a_fault_sends_its_recovery() {
    let (sim, _lock) = attach("--node a5 --speed 100");
    let events = subscribe(V2(-1), None).unwrap();
    sim.run("busy npu1 40");
    assert_eq!(process_count(V2(1)), Ok(40));
    for (until, ending) in [("10s", None), ("idle", Some("busy npu1 0")), ("reset", Some("reset npu1"))] {
        sim.run(&format!("fault npu1 ascend:80E18402 --until {until}"));
        assert_eq!(events.next(), (FAULT, 1, 2, OCCURRED));
        ending.map(|line| sim.run(line));
        assert_eq!(events.next(), (FAULT, 1, 2, RECOVERED), "{until}");
    }
    assert_eq!(events.next(), (0x8C2F_A009, 1, 0, ONE_OFF));
}

#[test]
fn a_subscription_can_be_narrowed() {
    let (sim, _lock) = attach("--node 910b");
    let events = subscribe(V1(2, 0), Some(2)).unwrap();
    sim.run("fault npu1 ascend:A");
    sim.run("fault npu2 ascend:B --severity 1");
    sim.run("fault npu2 ascend:C");
    assert_eq!(events.next(), (0xC, 2, 2, OCCURRED));
}

#[test]
fn a_310p_must_be_polled() {
    let (sim, _lock) = attach("--node 310p --speed 100");
    assert_eq!(subscribe(V1(-1, -1), None).err(), Some(-8255));
    sim.run("fault npu0 ascend:A --until never");
    sim.run("fault npu0 ascend:B --until 5s");
    sim.run("fault npu0 ascend:C");
    eventually(|| codes(V1(8, 0)).unwrap(), [0xA, 0xC]);
    sim.run("reboot");
    assert_eq!(codes(V1(8, 0)).unwrap(), [0xA]);
}

#[test]
fn a_dropped_card_fails_alone_and_in_silence() {
    let (sim, _lock) = attach("--node 910b --chips 3");
    let events = subscribe(V1(-1, -1), None).unwrap();
    for (drop, mend) in [("fault npu1 ascend:40F84E00", "clear npu1"), ("lose npu1", "plug npu1")] {
        sim.run(drop);
        assert_eq!((health(V1(1, 0)), codes(V1(1, 0))), (Err(-8012), Err(-8009)));
        assert_eq!((cards(64), health(V1(2, 0))), (Ok(vec![0, 1, 2]), Ok(0)));
        assert_eq!(hccn_tool(&sim, "1"), None);
        sim.run(mend);
        assert_eq!(health(V1(1, 0)), Ok(0));
    }
    sim.run("fault npu2 ascend:A");
    assert_eq!(events.next().0, 0xA);
}

#[test]
fn a_late_chip_is_expected_only_while_it_is_on_the_bus() {
    let (sim, lock) = attach("--node 910b --chips 3");
    let entry = sim.node.pci_devices_dir().join("0000:c2:00.0");
    sim.run("unplug npu1 --keep-on-bus");
    assert_eq!((cards(64).unwrap(), entry.exists()), (vec![0, -1, 2], true));
    sim.run("unplug npu1");
    assert_eq!((cards(64).unwrap(), entry.exists()), (vec![0, 2], false));
    sim.run("plug npu1");
    assert_eq!(enumerate()[1], [1, 0, 1, 1]);
    let attributes =
        ["vendor", "class", "numa_node"].map(|name| fs::read_to_string(entry.join(name)).unwrap());
    assert_eq!(attributes, ["0x19e5\n", "0x120000\n", "0\n"]);
    assert!(entry.join("driver").is_dir());
    drop(lock);

    let (sim, _lock) = attach("--node a5 --chips 3");
    sim.run("unplug npu0 --keep-on-bus");
    assert_eq!(devices(), (vec![1, 2], 3));
}

#[test]
pub fn hccn_tool_follows_the_port_and_the_fault() {
    let (sim, _lock) = attach("--node 910b");
    sim.run("link npu1 all down");
    sim.run("fault npu2 ascend:81078603");
    let said = ["0", "1", "2"].map(|id| hccn_tool(&sim, id).unwrap());
    assert_eq!(said, ["link status: UP\n", "link status: DOWN\n", "link status: DOWN\n"]);
    assert_eq!(codes(V1(1, 0)), Ok(vec![]));
    sim.run("clear npu2");
    assert_eq!(hccn_tool(&sim, "2").unwrap(), "link status: UP\n");
}

#[test]
fn ub_dpus_are_laid_out_as_upstream_reads_them() {
    let sim = Sim::new("--node a5");
    let interface = sim.node.root_dir().join("sys/class/net/dpu1");
    assert!(interface.is_symlink() && !interface.join("device").is_symlink());
    assert_eq!(fs::read_to_string(interface.join("device/slot_id")).unwrap(), "9\n");
}

#[test]
fn pcie_dpus_share_a_root_with_their_chips() {
    let sim = Sim::new("--node a5 --dpu-bus pcie");
    let interface = sim.node.root_dir().join("sys/class/net/dpu2");
    let chip = sim.node.pci_devices_dir().join("0000:81:00.0").canonicalize().unwrap();
    assert_eq!(interface.join("device").canonicalize().unwrap().parent(), chip.parent());
    let state = || fs::read_to_string(interface.join("operstate")).unwrap();
    sim.run("dpu dpu2 down");
    assert_eq!(state(), "down\n");
    sim.run("reboot");
    assert_eq!(state(), "up\n");
}

#[test]
fn the_driver_can_fail_find_nothing_or_stall() {
    let (sim, _lock) = attach("--node 910b");
    let events = subscribe(V1(-1, -1), None).unwrap();
    sim.run("driver down");
    sim.run("fault npu0 ascend:A");
    assert_eq!(cards(64), Err(-8005));
    sim.run("driver empty");
    assert_eq!(cards(64), Ok(vec![]));
    sim.run("driver ok");
    sim.run("stall dcmi_get_device_health");
    let stalled = std::thread::spawn(|| health(V1(0, 0)));
    sim.run("fault npu0 ascend:B --severity 3");
    assert_eq!((events.next().0, codes(V1(0, 0))), (0xB, Ok(vec![0xA, 0xB])));
    assert!(!stalled.is_finished());
    sim.run("stall none");
    assert_eq!(stalled.join().unwrap(), Ok(3));
}

#[test]
fn wrong_words_are_refused_with_a_reason() {
    let (ascend, nvidia) = (Sim::new("--node 910b --chips 2"), Sim::new("--node h100"));
    for (sim, line, reason) in [
        (&ascend, "fault npu2 ascend:A", "this node has npu0, npu1"),
        (&ascend, "fault npu0 xid:79", "use ascend:HEX"),
        (&ascend, "dpu dpu0 down", "no DPUs"),
        (&ascend, "busy npu0 65", "at most 64"),
        (&ascend, "new --node 910b --vnpu npu0=vir04", "this model has vir03_1c_8g"),
        (&ascend, "new --node 310p --vnpu npu0=vir04,vir04,vir01", "no room left for vir01"),
        (&ascend, "new --node a3 --skip-physical 16", "from 0 to 15"),
        (&ascend, "new --node 910b --amp", "only a 910a"),
        (&ascend, "busy npu0 many", "or unknown"),
        (&nvidia, "busy gpu0 unknown", "for NPUs"),
        (&ascend, "hold npu0 nvtop", "for GPUs"),
        (&nvidia, "vnpus --create fail", "Ascend nodes only"),
        (&nvidia, "mig gpu0 8", "cannot have 8"),
        (&nvidia, "busy gpu0/1 1", "no MIG instance"),
        (&nvidia, "new --node h100 --ipv6", "need an Ascend model"),
        (&nvidia, "fault gpu0 xid:79 --once", "for NPUs"),
    ] {
        let error = sim.try_run(line).unwrap_err();
        assert!(error.is_usage() && error.to_string().contains(reason), "{line}: {error}");
    }
}
