use super::{h100, read_again, recovering, wait_for_return, wait_for_state};
use crate::support::{Node, becomes};

fn reset_and_return(options: &str, config: &str) {
    let node = h100(options);
    let agent = recovering(&node, config);
    node.sim("busy gpu2 3");
    node.sim("fault gpu3 xid:119 --until reset");
    wait_for_return(&node, &agent, &["gpu3"]);
    node.sim("fault gpu5 xid:48 --until reset");
    wait_for_return(&node, &agent, &["gpu3", "gpu5"]);
    assert!(!agent.get("/metrics").1.contains("probe_restarts_total{"));

    // A host engine still repeats both Xids, to a new agent too.
    drop(agent);
    let agent = recovering(&node, config);
    read_again(&node, &agent);
    let raised: Vec<String> = agent.history().into_iter().filter(|it| it.starts_with("raised")).collect();
    assert_eq!(raised.len(), 2, "{raised:?}");
    assert_eq!((node.resets().len(), node.count("reset_refused")), (2, 0));
}

#[test]
fn with_the_driver_alone_a_gpu_is_reset_and_returned() {
    reset_and_return("--no-dcgm", "");
}

#[test]
fn beside_a_host_engine_a_gpu_is_reset_and_returned() {
    reset_and_return("", "");
}

#[test]
fn with_an_embedded_engine_a_gpu_is_reset_and_returned() {
    reset_and_return("", "[dcgm]\nembedded = true");
}

#[test]
fn an_embedded_engine_that_restarts_for_one_gpu_ends_no_fault_of_another() {
    let node = h100("");
    let agent = recovering(&node, "[dcgm]\nembedded = true");
    node.sim("busy gpu1 1");
    node.sim("xid gpu1 95");
    agent.wait_until_waiting("gpu1", "to leave");
    node.sim("fault gpu3 xid:119");
    becomes(|| node.resets(), ["in-band gpu3 with 0"]);
    wait_for_state(&agent, "gpu3", "healthy");
    node.checked_again();
    assert_eq!(agent.faults(), ["gpu1 faulty xid:95/reset"]);
}

#[test]
fn counters_that_our_reset_zeroes_are_no_errors() {
    let node = h100("");
    node.sim("set gpu3 409 50000");
    let agent = recovering(&node, "[dcgm]\ncheck_interval = '2s'");
    node.sim("fault gpu3 xid:119");
    wait_for_return(&node, &agent, &["gpu3"]);
    node.checked_again();
    assert_eq!(agent.history(), ["raised gpu3 xid:119", "ended gpu3 xid:119 reset"]);
}

#[test]
fn a_gpu_whose_queries_hang_is_reset_once_nobody_has_it_open() {
    let node = h100("--no-dcgm");
    let agent = recovering(&node, "");
    node.sim("persistence gpu3 on");
    node.sim("busy gpu3 1");
    node.sim("fault gpu3 gpu:HANG");
    node.sim("fault gpu3 xid:120");
    agent.wait_until_waiting("gpu3", "to leave");
    node.sim("busy gpu3 0");
    wait_for_return(&node, &agent, &["gpu3"]);
    assert_eq!(node.count("reset_refused"), 0);
}

#[test]
fn a_nodes_only_gpu_is_reset_though_it_gives_no_data() {
    let model = tempfile::NamedTempFile::new().unwrap();
    let gpu = r#"{"gpu_id": 0, "uuid": "GPU-1", "pci_address": "0000:18:00.0", "device_name": "NVIDIA L4"}"#;
    std::fs::write(&model, format!(r#"{{"gpus": [{gpu}]}}"#)).unwrap();
    let node = Node::new(&format!("--node {} --speed 5 --no-dcgm", model.path().display()));
    let agent = recovering(&node, "");
    node.sim("fault gpu0 xid:119");
    wait_for_return(&node, &agent, &["gpu0"]);
}

#[test]
fn gpus_that_nvlink_ties_together_are_one_group() {
    let node = Node::new("--node gv100 --speed 5 --no-dcgm");
    assert!(
        chipmedic_simulator::run_words(&["nvidia-smi", node.dir().to_str().unwrap(), "-r", "-i", "3"])
            .is_err()
    );
    let agent = recovering(&node, "");
    node.sim("busy gpu2 1");
    node.sim("busy gpu4 1");
    node.sim("fault gpu3 xid:119");
    agent.wait_until_waiting("gpu3", "to leave gpu2");
    node.sim("busy gpu2 0");
    wait_for_return(&node, &agent, &["gpu2,gpu3"]);
    assert_eq!(node.count("reset_refused"), 1);
}

#[test]
fn an_applications_xids_reset_nothing() {
    let node = h100("");
    let agent = recovering(&node, "");
    for xid in [13, 31, 43, 45] {
        node.sim(&format!("fault gpu4 xid:{xid}"));
    }
    agent.wait_for_faults(&["gpu4 healthy xid:13/note xid:31/note xid:43/note xid:45/note"]);
    node.sim("fault gpu5 xid:109");
    wait_for_return(&node, &agent, &["gpu5"]);
}

#[test]
fn in_the_mode_observe_the_history_says_what_would_be_reset() {
    let node = h100("--no-dcgm");
    let agent = node.start("[nvml]\nreset_command = ['absent', '{uuids}']\n[recovery]\ngroup_size = 2");
    agent.wait_until_seeing();
    node.sim("fault gpu3 xid:119");
    agent.wait_for_steps(&["would"]);
    assert_eq!(node.count("reset") + node.count("reset_refused"), 0);
    assert!(agent.log().contains("group_size under [recovery] is for NPUs"));
}
