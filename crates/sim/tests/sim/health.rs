//! What a health check reports, and for how long.

use std::time::Duration;

use crate::{
    client::{BLANK, Client, GPU, HEALTH_V4, HEALTH_V5, attach},
    eventually,
};

#[test]
fn incidents_come_in_dcgms_order_and_words() {
    let (sim, _lock) = attach("--node h100");
    sim.run("set gpu1 311 2");
    let client = Client::watching(30);
    sim.run("link gpu1 7 down");
    sim.run("xid gpu1 31 13 79 94");
    sim.run("fault gpu5 dcgm:imex_unhealthy");
    assert_eq!(client.codes(), [(0, 122), (1, 101), (1, 120), (1, 14), (1, 101), (1, 4)]);
    let incidents = client.check(HEALTH_V5).unwrap();
    assert_eq!((incidents[0].entity, incidents[1].system), ((0, 0), u32::MAX));
    assert_eq!(
        incidents[5].message,
        "Detected 2 volatile double-bit ECC error(s) in GPU 1. \
         Drain the GPU and reset it or reboot the node."
    );
}

#[test]
fn a_reading_waits_for_the_next_sample_unless_someone_watches_faster() {
    let (sim, _lock) = attach("--node h100");
    let client = Client::watching(1);
    sim.run("set gpu0 395 1");
    sim.run("set gpu1 311 1");
    // The remap flag has a floor of 30 s.
    eventually(|| client.codes(), [(1, 4)]);
    Client::connect().unwrap().grouped().watch(&[395]);
    assert_eq!(client.codes(), [(0, 80), (1, 4)]);
}

#[test]
fn a_step_in_a_counter_shows_for_one_window() {
    let (sim, _lock) = attach("--node h100 --speed 20");
    let client = Client::watching(1);
    let before = sim.uptime();
    sim.run("set gpu0 202 31");
    sim.run("set gpu1 202 32");
    eventually(|| client.codes(), [(1, 3)]);
    eventually(|| client.codes(), []);
    assert!(sim.uptime() - before >= Duration::from_secs(59));
}

#[test]
fn named_faults_last_until_they_are_cleared() {
    let (sim, _lock) = attach("--node h100 --dcgm 4.6.0 --speed 1000");
    let client = Client::watching(1);
    client.watch(&[84]);
    for code in [3, 4, 6, 9, 10, 11, 12, 13, 14, 52, 70, 71, 80, 125, 126, 127, 128, 999] {
        sim.run(&format!("fault gpu2 dcgm:{code}"));
        let raised = sim.uptime();
        eventually(|| sim.uptime() > raised + Duration::from_secs(100), true);
        assert_eq!(client.codes(), [(2, code)]);
        sim.run("clear gpu2");
        eventually(|| client.codes(), []);
    }
}

#[test]
fn switch_errors_are_incidents_of_the_switch() {
    let (sim, _lock) = attach("--node h100");
    sim.run("fault nvswitch1 sxid:20034");
    sim.run("fault nvswitch2 sxid:12028");
    let incidents = Client::watching(30).check(HEALTH_V5).unwrap();
    let seen: Vec<_> = incidents.iter().map(|it| (it.entity, it.code)).collect();
    assert_eq!(seen, [((3, 1), 15), ((3, 2), 16)]);
}

#[test]
fn an_xid_outlives_a_reset_and_its_client_but_not_the_engine() {
    let (sim, _lock) = attach("--node h100");
    sim.run("xid gpu0 95");
    let first = Client::watching(30);
    sim.run("fault gpu4 xid:48");
    sim.run("reset gpu4");
    first.disconnect();
    // The GPU's links are down while they train.
    let others = || Vec::from_iter(Client::watching(30).codes().into_iter().filter(|it| *it != (4, 14)));
    // Nobody was watching for the first Xid.
    assert_eq!(others(), [(4, 101)]);
    sim.run("restart-dcgm");
    assert_eq!(others(), []);
}

#[test]
fn health_watches_go_on_after_their_client_has_left() {
    let (sim, _lock) = attach("--node h100");
    Client::watching(30).disconnect();
    sim.run("xid gpu5 48");
    sim.run("set gpu2 311 1");
    // The new client's watch joins the old one, so the counter waits for that one's next sample.
    assert_eq!(Client::watching(30).codes(), [(5, 101)]);
}

#[test]
fn xid_119_in_the_kernel_log_blinds_the_engine() {
    let (sim, _lock) = attach("--node h100 --speed 100");
    sim.run("set gpu1 311 1");
    let client = Client::watching(30);
    sim.run("xid gpu0 119 --via kernel-log");
    eventually(|| client.codes(), Vec::from_iter((0..8).map(|gpu| (gpu, 11))));
    assert_eq!([0, 1].map(|gpu| client.value([GPU, gpu], 230, 0)), [(0, BLANK); 2]);
    let xids = client.field_group(c"xids", &[230]).unwrap();
    let history = client.grouping(&[GPU]).values_since(xids, &mut 0);
    assert!(history.contains(&(0, 119)), "{history:?}");
    sim.run("restart-dcgm");
    assert_eq!(Client::watching(30).codes(), [(1, 4)]);
}

#[test]
fn release_3_3_has_a_small_response_and_knows_one_xid() {
    let (sim, _lock) = attach("--node a100-pcie --dcgm 3.3.9");
    let client = Client::watching(30);
    assert_eq!(client.check(HEALTH_V5).err(), Some(-12));
    assert_eq!(client.check(HEALTH_V4).unwrap().len(), 64);
    (0..8).for_each(|gpu| drop(sim.run(&format!("link gpu{gpu} all up"))));
    sim.run("xid gpu0 48 95");
    let incidents = client.check(HEALTH_V4).unwrap();
    assert_eq!(Vec::from_iter(incidents.iter().map(|it| (it.system, it.code))), [(0x10, 81)]);
}

#[test]
fn release_4_6_softens_xid_94_and_blames_the_switch_too() {
    let (sim, _lock) = attach("--node h100 --dcgm 4.6.0");
    let client = Client::watching(30);
    sim.run("xid gpu1 94");
    let incidents = client.check(HEALTH_V5).unwrap();
    let seen: Vec<_> = incidents.iter().map(|it| (it.entity, it.code)).collect();
    assert_eq!(seen, [((1, 1), 131), ((3, 1), 131)]);
}

#[test]
fn each_fault_ends_in_its_own_way() {
    let (sim, _lock) = attach("--node h100 --speed 100");
    for (gpu, until) in ["10s", "idle", "cleared", "reset", "reboot", "never"].iter().enumerate() {
        sim.run(&format!("fault gpu{gpu} dcgm:DCGM_FR_NVLINK_DOWN --until {until}"));
    }
    let faulty = |client: Client| Vec::from_iter(client.codes().iter().map(|(gpu, _)| *gpu));
    let client = Client::watching(30);
    eventually(|| faulty(client), [1, 2, 3, 4, 5]);
    sim.run("busy gpu1 1");
    assert_eq!(faulty(client), [1, 2, 3, 4, 5]);
    sim.run("busy gpu1 0");
    assert_eq!(faulty(client), [2, 3, 4, 5]);
    (2..6).for_each(|gpu| drop(sim.run(&format!("reset gpu{gpu}"))));
    eventually(|| faulty(client), [4, 5]);
    sim.run("reboot");
    let client = Client::watching(30);
    eventually(|| faulty(client), [5]);
}
