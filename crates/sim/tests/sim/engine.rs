//! How calls fail, block and come back.

use std::{os::unix::process::ExitStatusExt, process::Command, time::Duration};

use crate::{
    Sim,
    client::{Client, GPU, HEALTH_V5, attach, init},
    eventually,
};

fn timed<T>(sim: &Sim, call: impl FnOnce() -> T) -> (T, Duration) {
    let began = sim.uptime();
    (call(), sim.uptime() - began)
}

#[test]
fn careless_calls_are_refused() {
    let (sim, _lock) = attach("--node h100");
    assert_eq!(Client::connect().unwrap().ping_with_null(), -1);
    chipmedic_simulator::dcgm::attach(sim.node.clone());
    assert_eq!(Client::connect().err(), Some(-10));
}

#[test]
fn a_restart_kills_old_handles_and_groups() {
    let (sim, _lock) = attach("--node h100 --speed 100");
    let old = Client::watching(30);
    sim.run("driver down");
    let (refused, waited) = timed(&sim, Client::connect);
    assert_eq!(refused.err(), Some(-21));
    assert!(waited >= Duration::from_secs(5));
    sim.run("driver ok");
    let mut new = Client::connect().unwrap();
    new.group = old.group;
    assert_eq!((old.ping(), new.check(HEALTH_V5).err()), (-21, Some(-5)));
}

#[test]
fn a_hung_engine_times_out_and_then_resumes() {
    let (sim, _lock) = attach("--node h100 --speed 1000");
    let client = Client::watching(30);
    sim.run("driver hang");
    let (status, waited) = timed(&sim, || client.ping());
    assert!(status == -11 && waited >= Duration::from_secs(60), "{status} after {waited:?}");
    let (late, waited) = timed(&sim, Client::connect);
    assert!(waited >= Duration::from_secs(120));
    sim.run("driver ok");
    assert_eq!((client.ping(), late.unwrap().ping()), (0, -21));
}

#[test]
fn a_stall_blocks_one_function_until_the_client_disconnects() {
    let (sim, _lock) = attach("--node h100");
    let client = Client::watching(30);
    sim.run("stall dcgmHealthCheck");
    let blocked = std::thread::spawn(move || client.check(HEALTH_V5).err());
    eventually(|| sim.logged("dcgm_health_check").len(), 1);
    assert_eq!(client.ping(), 0);
    client.disconnect();
    assert_eq!(blocked.join().unwrap(), Some(-21));
}

#[test]
fn an_embedded_engine_has_no_timeout() {
    let (sim, _lock) = attach("--node h100 --speed 1000");
    let client = Client::embedded().grouped().with_health(30);
    sim.run("driver hang");
    let blocked = std::thread::spawn(move || client.codes());
    eventually(|| sim.logged("dcgm_health_check").len(), 1);
    let began = sim.uptime();
    eventually(|| sim.uptime() > began + Duration::from_secs(200), true);
    sim.run("xid gpu6 95");
    sim.run("driver ok");
    assert_eq!(blocked.join().unwrap(), [(6, 81)]);
}

#[test]
fn an_empty_driver_lists_nothing_and_passes() {
    let (sim, _lock) = attach("--node a100-pcie");
    let client = Client::watching(30);
    assert_eq!(client.codes().len(), 96);
    sim.run("driver empty");
    assert_eq!((client.entities(GPU, 0), client.codes()), (Ok(vec![]), vec![]));
}

#[test]
fn connections_and_policies_are_logged() {
    let (sim, _lock) = attach("--node h100");
    assert_eq!(Client::watching(30).set_policy(), 0);
    assert_eq!(sim.logged("dcgm_connect")[0]["address"], "engine");
    assert_eq!(sim.logged("dcgm_policy_set").len(), 1);
}

#[test]
fn a_crash_aborts_the_client_and_the_engine_frees_what_it_held() {
    let (sim, _lock) = attach("--node h100");
    let child = Command::new(std::env::current_exe().unwrap())
        .args(["--ignored", "--exact", "engine::client_that_crashes"])
        .env("CHIPMEDIC_SIM", sim.dir.path())
        .output()
        .unwrap();
    assert_eq!(child.status.signal(), Some(6));
    sim.run("driver ok");
    Client::connect().unwrap().field_group(c"held", &[311]).unwrap();
}

#[test]
#[ignore = "the child process of the test above"]
fn client_that_crashes() {
    let Ok(dir) = std::env::var("CHIPMEDIC_SIM") else { return };
    assert_eq!(init(), 0);
    let client = Client::connect().unwrap();
    client.field_group(c"held", &[311]).unwrap();
    chipmedic_simulator::run_words(&["driver", &dir, "crash"]).unwrap();
    client.ping();
}
