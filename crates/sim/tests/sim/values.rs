//! Identity, links and field values.

use crate::{
    client::{BLANK, Client, GPU, SWITCH, UNSUPPORTED, attach},
    eventually,
};

#[test]
fn a_lost_gpu_looks_healthy_and_after_a_restart_was_never_there() {
    let (sim, _lock) = attach("--node h100");
    let client = Client::watching(30);
    sim.run("fault gpu3 xid:79");
    assert_eq!(client.codes(), []);
    assert_eq!(client.gpu_status(3), Ok(4));
    assert_eq!(client.entities(GPU, 0).unwrap().len(), 8);
    assert_eq!(client.entities(GPU, 1).unwrap(), [0, 1, 2, 4, 5, 6, 7]);

    sim.run("restart-dcgm");
    let client = Client::connect().unwrap();
    assert_eq!(client.entities(GPU, 0).unwrap(), [0, 1, 2, 3, 4, 5, 6]);
    assert_eq!(client.attributes(3).text(3636), "00000000:9A:00.0");

    sim.run("plug gpu3 --uuid GPU-new");
    assert_eq!(client.attributes(7).text(4148), "GPU-new");
}

#[test]
fn a_node_from_a_minimal_file_has_no_switch_module() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let gpu = r#"{"gpu_id":0,"uuid":"GPU-a","pci_address":"0000:01:00.0","device_name":"L4"}"#;
    std::fs::write(&file, format!(r#"{{"gpus":[{gpu}]}}"#)).unwrap();
    let (_sim, _lock) = attach(&format!("--node {}", file.path().display()));
    let client = Client::watching(30);
    assert_eq!(client.entities(SWITCH, 0), Err(-33));
    assert_eq!(client.attributes(0).text(3380), "L4");
    assert_eq!(client.codes(), []);
}

#[test]
fn link_status_takes_the_structs_of_its_release() {
    let (sim, _lock) = attach("--node h100");
    sim.run("link gpu1 2 down");
    let client = Client::connect().unwrap();
    let links = client.links(0x0400_39bc).unwrap();
    let state_on_gpu1 = |link: usize| links.u32(8 + 76 + 4 + 4 * link);
    assert_eq!((links.u32(4), links.u32(2440), state_on_gpu1(1), state_on_gpu1(2)), (8, 4, 3, 2));
    assert_eq!(client.links(0x0500_42bc).err(), Some(-12));
    assert_eq!(client.links(0x0300_15bc).err(), Some(-12));
}

#[test]
fn blanks_have_status_0_and_missing_samples_do_not() {
    let (sim, _lock) = attach("--node h100");
    sim.run("set gpu0 153 -5");
    sim.run("set gpu1 153 blank");
    sim.run("set gpu2 153 unsupported");
    sim.run("set gpu0 1523 1");
    let client = Client::connect().unwrap().grouped();
    assert_eq!(client.value([GPU, 0], 153, 0), (-16, BLANK));
    client.watch(&[153, 230, 867, 1523]);
    let margins = [0, 1, 2].map(|gpu| client.value([GPU, gpu], 153, 0));
    assert_eq!(margins, [(0, -5), (0, BLANK), (0, UNSUPPORTED)]);
    assert_eq!(client.value([GPU, 0], 230, 0), (-14, BLANK));
    assert_eq!(client.value([GPU, 0], 1523, 0), (-14, BLANK));
    assert_eq!(client.value([SWITCH, 1], 867, 0), (0, 6));
}

#[test]
fn a_reset_zeroes_only_what_is_volatile() {
    let (sim, _lock) = attach("--node h100");
    let client = Client::connect().unwrap();
    let read = |field| client.value([GPU, 0], field, 1).1;
    sim.run("set gpu0 112 0x4");
    sim.run("fault gpu0 gpu:POWER_BRAKE");
    sim.run("fault gpu0 xid:48");
    sim.run("set gpu0 395 1");
    sim.run("set gpu0 396 1");
    sim.run("rate gpu0 310 10000");
    eventually(|| read(310) > 100, true);
    assert_eq!([112, 311, 395, 396].map(read), [0x84, 1, 1, 1]);
    sim.run("reset gpu0");
    assert_eq!([112, 310, 311, 395, 396].map(read), [0x4, 0, 0, 1, 0]);
}

#[test]
fn every_xid_of_a_burst_is_read_exactly_once() {
    let (sim, _lock) = attach("--node h100");
    let client = Client::connect().unwrap().grouped();
    let (fields, mut cursor) = (client.watch(&[230]), 0);
    let mut seen = Vec::new();
    std::thread::scope(|scope| {
        scope.spawn(|| (0..10).for_each(|_| drop(sim.run("xid gpu2 13 13 31"))));
        let read_on = || {
            seen.extend(client.values_since(fields, &mut cursor));
            seen.clone()
        };
        eventually(read_on, [(2, 13), (2, 13), (2, 31)].repeat(10));
    });
    assert_eq!(client.values_since(fields, &mut cursor), []);
}

#[test]
fn field_groups_refuse_newer_fields_and_names_in_use() {
    let (_sim, _lock) = attach("--node h100 --dcgm 3.3.9");
    let (first, second) = (Client::connect().unwrap(), Client::connect().unwrap());
    assert_eq!(first.field_group(c"margin", &[153]), Err(-1));
    first.field_group(c"ecc", &[311]).unwrap();
    assert_eq!(second.field_group(c"ecc", &[311]), Err(-26));
    first.disconnect();
    second.field_group(c"ecc", &[311]).unwrap();
    assert!(chipmedic_simulator::dcgm::symbol("dcgmConnect_v3").is_none());
}

#[test]
fn a_lost_or_unknown_gpu_has_attributes_that_say_nothing() {
    let (sim, _lock) = attach("--node h100");
    let client = Client::connect().unwrap();
    sim.run("lose gpu3");
    let names = |gpu| [3380, 3636, 4148].map(|offset| client.attributes(gpu).text(offset));
    assert_eq!(names(3), ["<<<NULL>>>"; 3]);
    assert_eq!(names(20), [""; 3]);
    assert_eq!(client.gpu_status(20), Ok(0));
}

#[test]
fn blanks_bury_the_last_xid_of_a_lost_gpu_even_after_it_is_back() {
    let (sim, _lock) = attach("--node h100");
    let client = Client::connect().unwrap().grouped();
    let fields = client.watch(&[230]);
    sim.run("fault gpu3 xid:79");
    eventually(|| client.value([GPU, 3], 230, 0), (0, BLANK));
    assert_eq!(client.value([GPU, 2], 230, 0), (-14, BLANK));
    sim.run("clear gpu3");
    assert_eq!(client.value([GPU, 3], 230, 0), (0, BLANK));

    sim.run("xid gpu3 13");
    eventually(|| client.value([GPU, 3], 230, 0), (0, 13));
    let mut history = client.values_since(fields, &mut 0);
    history.dedup();
    assert!(history.ends_with(&[(3, 79), (3, BLANK), (3, 13)]), "{history:?}");
}

#[test]
fn history_marks_an_empty_series_and_refuses_an_unwatched_one() {
    let (sim, _lock) = attach("--node h100");
    let client = Client::connect().unwrap().grouping(&[GPU]);
    let unwatched = client.field_group(c"unwatched", &[311]).unwrap();
    assert_eq!(client.history(unwatched, &mut 0), Err(-16));
    let fields = client.watch(&[230]);
    sim.run("xid gpu1 13");
    let history = client.history(fields, &mut 0).unwrap();
    assert_eq!((history.len(), &history[..2]), (8, &[(0, -14, BLANK), (1, 0, 13)][..]));
}

#[test]
fn the_recovery_action_shows_only_in_live_reads_of_release_4_5() {
    let (sim, _lock) = attach("--node h100");
    sim.run("fault gpu0 dcgm:GPU_RECOVERY_REBOOT");
    let client = Client::watching(1);
    assert_eq!(client.value([GPU, 0], 1523, 1), (0, 2));
    assert_eq!(client.codes(), []);
}

#[test]
fn one_bad_field_fails_a_whole_read_or_reads_as_zero() {
    let (_sim, _lock) = attach("--node h100");
    let client = Client::connect().unwrap();
    assert_eq!(client.values([GPU, 0], &[311, 9999], 0), Err(-3));
    assert_eq!(client.values([GPU, 0], &[311, 230], 1), Err(-3));
    assert_eq!(client.values([GPU, 0], &[153, 9999], 1), Ok(vec![(153, 0, 40), (9999, -13, 0)]));
    assert_eq!(client.value([GPU, 20], 311, 1), (-1, 0));
}

#[test]
fn live_answers_are_not_in_the_order_asked_for() {
    let (_sim, _lock) = attach("--node h100");
    let answers = Client::connect().unwrap().values([GPU, 0], &[311, 1523, 155], 1).unwrap();
    assert_eq!(Vec::from_iter(answers.iter().map(|answer| answer.0)), [155, 311, 1523]);
}

#[test]
fn a_watch_outlives_its_group_but_not_its_client() {
    let (sim, _lock) = attach("--node h100");
    let client = Client::connect().unwrap().grouped();
    client.watch(&[153]);
    client.destroy_group();
    sim.run("set gpu2 153 9");
    eventually(|| client.value([GPU, 2], 153, 0), (0, 9));
    client.disconnect();
    assert_eq!(Client::connect().unwrap().value([GPU, 2], 153, 0), (-16, BLANK));
}

#[test]
fn an_xid_from_the_kernel_log_needs_no_watcher() {
    let (sim, _lock) = attach("--node h100");
    sim.run("xid gpu3 79 --via kernel-log");
    let client = Client::connect().unwrap().grouped();
    client.watch(&[230]);
    assert_eq!(client.value([GPU, 3], 230, 0), (0, 79));
}
