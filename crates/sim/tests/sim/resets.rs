//! Resets through `libdcmi`.

use std::fs;

use serde_json::{Value, json};

use crate::{
    Sim,
    ascend::{FAULT, ONE_OFF, RECOVERED, hccn_tool},
    dcmi_client::{
        Chip::{V1, V2},
        *,
    },
    eventually,
};

const OUT_OF_BAND: u32 = 0;
const IN_BAND: u32 = 1;
const RESET_FINISHED: u32 = 0x8C2F_A009;

fn column(sim: &Sim, event: &str, field: &str) -> Value {
    sim.logged(event).iter().map(|line| line[field].clone()).collect()
}

#[test]
fn a_reset_takes_down_the_whole_ring_and_no_more() {
    for (model, through, ring) in [
        ("910a", V1(5, 0), 4..8),
        ("910b", V1(5, 0), 0..8),
        ("910b --chips 16", V1(5, 0), 0..16),
        ("910b-infer", V1(5, 0), 5..6),
        ("910b-infer-hccs --chips 16", V1(5, 0), 0..8),
        ("a3", V1(3, 1), 4..8),
        ("a5", V2(5), 5..6),
        ("310p", V1(16, 0), 1..2),
        ("310p-duo", V1(16, 0), 2..4),
    ] {
        let (sim, _lock) = attach(&format!("--node {model} --reset-time 1h"));
        assert_eq!(reset(through, IN_BAND), Ok(()));
        let names: Vec<_> = ring.clone().map(|id| format!("npu{id}")).collect();
        assert_eq!(column(&sim, "reset", "devices"), json!([names]), "{model}");
        for id in 0..8 {
            assert_eq!(hccn_tool(&sim, &id.to_string()).is_none(), ring.contains(&id), "{model} {id}");
        }
    }
}

#[test]
fn the_log_counts_the_processes_of_the_ring_even_unlistable_ones() {
    let (sim, _lock) = attach("--node 910a --reset-time 0s");
    for line in ["busy npu0 2", "busy npu3 3", "busy npu3 unknown", "busy npu4 7"] {
        sim.run(line);
    }
    assert_eq!((process_count(V1(3, 0)), health(V1(3, 0))), (Err(-8009), Ok(0)));
    // The processes die with the call, not with the boot.
    sim.run("resets --in-band no-boot --times 1");
    assert_eq!([reset(V1(1, 0), IN_BAND), reset(V1(1, 0), IN_BAND)], [Ok(()); 2]);
    assert_eq!(column(&sim, "reset", "processes"), json!([5, 0]));
    assert_eq!(column(&sim, "reset", "channel"), json!(["in-band", "in-band"]));
    sim.run("busy npu3 1");
    assert_eq!([0, 3, 4].map(|card| process_count(V1(card, 0))), [Ok(0), Ok(1), Ok(7)]);
}

#[test]
fn a_chip_in_reset_answers_nothing_until_a_reboot_cuts_it_short() {
    let (sim, _lock) = attach("--node 910a --reset-time 1h");
    reset(V1(0, 0), IN_BAND).unwrap();
    let chip = V1(2, 0);
    assert_eq!((health(chip), codes(chip), process_count(chip)), (Err(-8012), Err(-8009), Err(-8009)));
    assert_eq!((boot_status(chip), physical_id(2), physical_id(4)), (Err(-8009), Err(-8009), Ok(4)));
    assert_eq!((reset(chip, IN_BAND), pre_reset(chip)), (Err(-8020), Err(-8020)));
    sim.run("reboot");
    assert_eq!((health(chip), boot_status(chip)), (Ok(0), Ok(16)));
}

#[test]
fn a_boot_takes_the_reset_time_and_its_status_only_rises() {
    let (sim, _lock) = attach("--node a5 --reset-time 100s --speed 100");
    let began = sim.uptime();
    reset(V2(1), IN_BAND).unwrap();
    let mut seen = Vec::new();
    let look = || {
        seen.push(boot_status(V2(1)).ok());
        seen[seen.len() - 1]
    };
    eventually(look, Some(16));
    assert!((sim.uptime() - began).as_secs() >= 100);
    seen.dedup();
    assert!(seen.is_sorted(), "{seen:?}");
}

#[test]
fn a_boot_ends_the_curable_faults_and_tells_subscribers_unasked() {
    let (sim, _lock) = attach("--node a3 --reset-time 20ms");
    for (code, until) in [("80E18402", "reset"), ("A", "never"), ("B", "reboot"), ("C", "1h"), ("D", "idle")]
    {
        sim.run(&format!("fault npu1 ascend:{code} --until {until}"));
    }
    let events = subscribe(V1(-1, -1), None).unwrap();
    reset(V1(1, 1), IN_BAND).unwrap();
    let finished = |logic| (RESET_FINISHED, logic, 0, ONE_OFF);
    let wanted = [
        finished(0),
        (FAULT, 1, 2, RECOVERED),
        (0xD, 1, 2, RECOVERED),
        finished(1),
        finished(2),
        finished(3),
    ];
    assert_eq!(wanted.map(|_| events.next()), wanted);
    assert_eq!(codes(V1(0, 1)), Ok(vec![0xA, 0xB, 0xC]));
}

#[test]
fn a_dropped_card_can_be_reset() {
    let (sim, _lock) = attach("--node 910b-infer --reset-time 0s");
    for (until, afterwards) in [("cleared", Ok(0)), ("reboot", Err(-8012))] {
        sim.run(&format!("fault npu1 ascend:40F84E00 --until {until}"));
        assert_eq!(reset(V1(1, 0), IN_BAND), Ok(()));
        assert_eq!(health(V1(1, 0)), afterwards);
    }
}

#[test]
fn an_out_of_band_reset_needs_a_pre_reset_and_then_a_rescan() {
    for (model, chip, ring) in [("a3", V1(1, 0), 4), ("a5", V2(2), 1)] {
        let (sim, _lock) = attach(&format!("--node {model} --reset-time 0s"));
        let on_the_bus = || fs::read_dir(sim.node.pci_devices_dir()).unwrap().count();
        let all = on_the_bus();
        assert_eq!((channel_state(chip), reset(chip, OUT_OF_BAND)), (Ok(1), Err(-8009)));
        assert_eq!((pre_reset(chip), reset(chip, OUT_OF_BAND)), (Ok(()), Ok(())));
        assert_eq!((on_the_bus(), boot_status(chip), health(chip)), (all - ring, Err(-8008), Err(-8008)));
        assert_eq!(rescan(chip), Ok(()));
        assert_eq!((on_the_bus(), boot_status(chip)), (all, Ok(16)));
        assert_eq!(reset(chip, OUT_OF_BAND), Err(-8009));
        assert_eq!(column(&sim, "reset", "channel"), json!(["out-of-band"]));
        assert_eq!(column(&sim, "rescan", "device"), json!(["npu2"]));
    }
}

#[test]
fn a_refused_call_is_logged_and_changes_nothing() {
    let (sim, _lock) = attach("--node 310p-duo");
    assert_eq!((channel_state(V1(8, 0)), pre_reset(V1(8, 0))), (Ok(0), Ok(())));
    for (chip, channel) in [(V1(8, 1), IN_BAND), (V1(8, 0), OUT_OF_BAND), (V1(8, 0), 2), (V1(9, 0), IN_BAND)]
    {
        reset(chip, channel).unwrap_err();
    }
    assert_eq!(column(&sim, "reset_refused", "status"), json!([-8255, -8255, -8001, -8007]));
    assert_eq!(column(&sim, "reset_refused", "device"), json!(["npu1", "npu0", "npu0", null]));
    assert_eq!((sim.logged("reset").len(), health(V1(8, 0))), (0, Ok(0)));
}

#[test]
fn resets_fail_on_one_channel_as_often_as_told() {
    let (sim, _lock) = attach("--node a5 --reset-time 0s");
    sim.run("resets --in-band fail --times 2");
    assert_eq!([pre_reset(V2(0)), reset(V2(0), OUT_OF_BAND), rescan(V2(0))], [Ok(()); 3]);
    assert_eq!([(); 3].map(|()| reset(V2(0), IN_BAND)), [Err(-8005), Err(-8005), Ok(())]);
    sim.run("resets --out-of-band fail");
    assert_eq!([pre_reset(V2(0)), reset(V2(0), OUT_OF_BAND)], [Ok(()), Err(-8005)]);
    sim.run("resets");
    assert_eq!(reset(V2(0), OUT_OF_BAND), Ok(()));
}

#[test]
fn a_chip_that_does_not_boot_waits_for_a_better_reset() {
    let (sim, _lock) = attach("--node a5 --reset-time 0s");
    let cures: [&dyn Fn(); 3] =
        [&|| reset(V2(0), IN_BAND).unwrap(), &|| drop(sim.run("reset npu0")), &|| drop(sim.run("reboot"))];
    for cure in cures {
        sim.run("resets --out-of-band no-boot");
        assert_eq!([pre_reset(V2(0)), reset(V2(0), OUT_OF_BAND), rescan(V2(0))], [Ok(()); 3]);
        assert_eq!((boot_status(V2(0)), health(V2(0))), (Ok(1), Err(-8012)));
        cure();
        assert_eq!((boot_status(V2(0)), hccn_tool(&sim, "0").is_some()), (Ok(16), true));
    }
}

#[test]
fn a_stalled_reset_does_nothing_until_it_is_let_go() {
    let (sim, _lock) = attach("--node 910b --reset-time 1h");
    sim.run("stall dcmi_set_device_reset");
    let stalled = std::thread::spawn(|| reset(V1(0, 0), IN_BAND));
    assert_eq!((health(V1(0, 0)), sim.logged("reset").len()), (Ok(0), 0));
    sim.run("stall none");
    assert_eq!((stalled.join().unwrap(), health(V1(0, 0))), (Ok(()), Err(-8012)));
}

#[test]
fn a_folder_from_before_resets_can_be_reset() {
    let (sim, _lock) = attach("--node 910a --reset-time 0s");
    let (path, draft) = (sim.dir.path().join("node.json"), sim.dir.path().join("older.json"));
    let mut state: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    let forget = |object: &mut Value, keys: &[&str]| {
        keys.iter().for_each(|key| drop(object.as_object_mut().unwrap().remove(*key).unwrap()));
    };
    forget(&mut state["ascend"], &["work_mode", "mishaps"]);
    for chip in state["ascend"]["chips"].as_array_mut().unwrap() {
        forget(chip, &["process_list", "phase", "is_prepared"]);
    }
    fs::write(&draft, state.to_string()).unwrap();
    fs::rename(draft, path).unwrap();
    assert_eq!((reset(V1(0, 0), IN_BAND), boot_status(V1(3, 0))), (Ok(()), Ok(16)));
}
