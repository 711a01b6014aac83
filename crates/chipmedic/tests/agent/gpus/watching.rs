use serde_json::{Value, json};

use super::{driver_only, h100, read_again, wait_for_state};
use crate::support::{Agent, Connector, Node, becomes, chipmedic, eventually};

fn sources(agent: &Agent) -> Vec<Value> {
    agent.status()["sources"].as_array().unwrap().iter().map(|source| source["name"].clone()).collect()
}

#[test]
fn a_library_that_is_not_installed_is_no_source_unless_it_is_configured() {
    let node = driver_only();
    assert_eq!(sources(&node.watched()), ["kernel-log", "nvml", "pci"]);
    node.start("[dcgm]").wait_until_blind("dcgm", "");

    let node = Node::new("--node h100 --speed 20 --no-nvml");
    assert_eq!(sources(&node.watched()), ["dcgm", "kernel-log", "pci"]);
    node.start("[nvml]").wait_until_blind("nvml", "nvmlInit_v2");

    Node::new("--node h100 --no-dcgm --no-nvml").start("").wait_until_blind("nvml", "nvmlInit_v2");
    assert_eq!(sources(&Node::h100().start("[nvml]\nenabled = false")), ["dcgm", "kernel-log", "pci"]);
}

#[test]
fn the_driver_alone_shows_each_condition_and_its_end() {
    let node = driver_only();
    let agent = node.watched();
    node.sim("busy gpu4 1");
    let cases = [
        ("set gpu0 311 1", "set gpu0 311 0", "gpu0 faulty dcgm:VOLATILE_DBE_DETECTED/reset"),
        ("set gpu1 396 1", "set gpu1 396 0", "gpu1 faulty dcgm:PENDING_ROW_REMAP/reset-idle"),
        ("set gpu2 395 1", "set gpu2 395 0", "gpu2 faulty dcgm:ROW_REMAP_FAILURE/retire"),
        ("set gpu2 392 1", "set gpu2 392 0", "gpu2 healthy dcgm:PENDING_PAGE_RETIREMENTS/note"),
        ("link gpu3 5 down", "link gpu3 5 up", "gpu3 faulty dcgm:NVLINK_DOWN/reset-idle"),
        ("set gpu4 238 8", "set gpu4 238 16", "gpu4 degraded dcgm:PCIE_WIDTH/degrade"),
        ("set gpu5 153 -3", "set gpu5 153 20", "gpu5 degraded gpu:THERMAL_MARGIN/degrade"),
        ("set gpu6 112 0x80", "set gpu6 112 4", "gpu6 degraded gpu:POWER_BRAKE/degrade"),
        ("set gpu7 1523 2", "set gpu7 1523 0", "gpu7 faulty dcgm:GPU_RECOVERY_REBOOT/reboot"),
        ("rate gpu0 310 3000", "rate gpu0 310 0", "gpu0 degraded dcgm:VOLATILE_SBE_DETECTED/degrade"),
        ("lose gpu1", "plug gpu1", "gpu1 faulty device:LOST/reboot"),
    ];
    for (breaks, mends, fault) in cases {
        node.sim(breaks);
        agent.wait_for_faults(&[fault]);
        node.sim(mends);
        agent.wait_for_faults(&[]);
    }
    assert_eq!(agent.history().len(), 2 * cases.len());
}

#[test]
fn an_xid_wakes_the_probe() {
    // On this node the next look is a quarter of an hour away.
    let node = Node::new("--node h100 --speed 0.001 --no-dcgm");
    let agent = node.start("[kernel_log]\nenabled = false");
    agent.wait_until_seeing();
    node.sim("xid gpu2 13 13 109 --via nvml");
    agent.wait_for_faults(&["gpu2 faulty xid:109/reset xid:13/note"]);
    assert_eq!(agent.device("gpu2")["faults"][1]["count"], 2);
}

#[test]
fn a_gpu_that_is_lost_or_hangs_keeps_no_other_from_being_read() {
    let node = driver_only();
    let agent = node.watched();
    let lost = agent.device("gpu1")["id"].clone();
    node.sim("lose gpu1");
    node.sim("fault gpu2 gpu:HANG");
    wait_for_state(&agent, "gpu2", "unknown");
    read_again(&node, &agent);
    node.sim("fault gpu4 xid:31");
    node.sim("set gpu5 153 -3");
    agent.wait_for_faults(&[
        "gpu1 faulty device:LOST/reboot",
        "gpu4 healthy xid:31/note",
        "gpu5 degraded gpu:THERMAL_MARGIN/degrade",
    ]);
    assert_eq!((agent.blindness("nvml"), &agent.device("gpu1")["id"]), (None, &lost));
    node.sim("clear gpu2");
    wait_for_state(&agent, "gpu2", "healthy");
}

#[test]
fn a_failed_or_unsupported_query_neither_raises_nor_ends_a_fault() {
    let node = driver_only();
    node.sim("set gpu0 395 1");
    node.sim("set gpu1 311 1");
    let agent = node.start("[kernel_log]\nenabled = false");
    let faults =
        ["gpu0 faulty dcgm:ROW_REMAP_FAILURE/retire", "gpu1 faulty dcgm:VOLATILE_DBE_DETECTED/reset"];
    agent.wait_for_faults(&faults);
    for value in ["blank", "unsupported"] {
        for (gpu, field) in (0..3).flat_map(|gpu| [112, 153, 238, 311, 395, 396, 1523].map(|it| (gpu, it))) {
            // One basic value stays, so that the GPU still counts as read.
            if (gpu, field) != (0, 311) && (gpu, field) != (1, 153) {
                node.sim(&format!("set gpu{gpu} {field} {value}"));
            }
        }
        node.pass(30);
        read_again(&node, &agent);
        assert_eq!(agent.faults(), faults, "{value}");
    }
}

#[test]
fn links_and_lanes_that_were_never_there_are_no_fault() {
    let cases: [(&str, &[&str]); 4] = [
        ("a100-pcie", &["link gpu0 all up", "link gpu1 all up"]),
        ("h100", &["mig gpu2 2"]),
        ("h100", &["set gpu3 238 8"]),
        ("gv100", &["link gpu0 all down", "link gpu1 all down"]),
    ];
    for (model, commands) in cases {
        let node = Node::new(&format!("--node {model} --speed 20 --no-dcgm"));
        commands.iter().for_each(|command| drop(node.sim(command)));
        let agent = node.watched();
        node.pass(30);
        read_again(&node, &agent);
        assert_eq!(agent.history(), [""; 0], "{commands:?}");
    }
}

#[test]
fn a_gpu_that_comes_back_from_a_reboot_with_fewer_lanes_is_degraded() {
    let node = driver_only();
    drop(node.watched());
    node.sim("reboot");
    node.sim("set gpu3 238 4");
    node.sim("busy gpu3 1");
    node.start("").wait_for_faults(&["gpu3 degraded dcgm:PCIE_WIDTH/degrade"]);
}

#[test]
fn a_driver_that_fails_is_blindness_and_no_fault() {
    let node = driver_only();
    let agent = node.watched();
    let modes =
        [("down", "not loaded"), ("empty", "no usable"), ("hang", "did not return"), ("crash", "SIGABRT")];
    for (mode, reason) in modes {
        node.sim(&format!("driver {mode}"));
        agent.wait_until_blind("nvml", reason);
        assert_eq!(agent.device("gpu0")["state"], "unknown");
        node.sim("driver ok");
        agent.wait_until_seeing();
    }
    assert_eq!(agent.history(), [""; 0]);
}

#[test]
fn with_dcgm_too_an_incident_is_one_fault_and_one_event() {
    let node = Node::h100();
    let connector = Connector::new(&node);
    let agent = node.reporting(&connector);
    let cases = [
        ("set gpu0 395 1", "Mem GPU=0 ROW_REMAP_FAILURE CONTACT_SUPPORT"),
        ("link gpu1 2 down", "Nvlink GPU=1 NVLINK_DOWN COMPONENT_RESET"),
        ("set gpu2 153 -3", "ThermalMargin GPU=2 GPU_TEMP_HW_SLOWDOWN_VIOLATION NONE"),
        ("set gpu3 311 1", "Mem GPU=3 VOLATILE_DBE_DETECTED COMPONENT_RESET"),
        ("set gpu4 1523 1", "Driver GPU=4 GPU_RECOVERY_RESET COMPONENT_RESET"),
    ];
    for (gpu, (command, _)) in cases.iter().enumerate() {
        node.sim(command);
        let seen_by = || agent.device(&format!("gpu{gpu}"))["faults"][0]["sources"].clone();
        becomes(seen_by, json!(["dcgm", "nvml"]));
    }
    node.checked_again();
    assert_eq!(agent.history().len(), cases.len());
    connector.expect(&cases.map(|(_, event)| event));
}

#[test]
fn nvml_watches_on_while_dcgm_is_away() {
    let node = Node::h100();
    let agent = node.watched();
    node.sim("driver down --only dcgm");
    agent.wait_until_blind("dcgm", "");
    node.sim("set gpu3 311 1");
    agent.wait_for_faults(&["gpu3 faulty dcgm:VOLATILE_DBE_DETECTED/reset"]);
    wait_for_state(&agent, "gpu0", "healthy");
}

#[test]
fn nvsentinel_hears_of_a_fault_and_its_end_from_the_driver_alone() {
    let node = driver_only();
    let connector = Connector::new(&node);
    let _agent = node.start(&format!("[nvsentinel]\nsocket = {:?}", Connector::socket(&node)));
    node.sim("set gpu3 311 1");
    becomes(|| connector.is_cordoned(), true);
    node.sim("reset gpu3");
    becomes(|| connector.is_cordoned(), false);
}

#[test]
fn an_idle_node_writes_nothing_while_jobs_come_and_go() {
    let node = Node::h100();
    let agent = node.watched();
    read_again(&node, &agent);
    let journal = || std::fs::read(node.state_dir().join("state.db-wal")).unwrap();
    let before = journal();
    read_again(&node, &agent);
    node.checked_again();
    assert!(journal() == before);
}

#[test]
fn a_reset_by_hand_ends_the_fault() {
    let node = driver_only();
    let agent = node.watched();
    let reset =
        || chipmedic().args(["sim", "nvidia-smi"]).arg(node.dir()).args(["-r", "-i", "3"]).output().unwrap();
    node.sim("fault gpu3 xid:48");
    becomes(|| agent.device("gpu3")["faults"][0]["sources"].clone(), json!(["kernel-log", "nvml"]));
    // That may have been only the event, and it is the counter's return to zero that shows a reset.
    read_again(&node, &agent);
    eventually(|| reset().status.success().then_some(()).ok_or("a reset by hand".into()));
    agent.wait_for_faults(&[]);
}

#[test]
fn a_card_misses_only_links_that_it_has_had_and_a_module_also_its_siblings() {
    let cards = Node::new("--node a100-pcie --speed 20 --no-dcgm");
    (0..8).for_each(|link| drop([0, 1].map(|gpu| cards.sim(&format!("link gpu{gpu} {link} up")))));
    let modules = driver_only();
    modules.sim("link gpu2 17 down");
    let agents = [&cards, &modules].map(|node| node.start("boot_grace = '0s'"));
    agents[1].wait_for_faults(&["gpu2 faulty dcgm:NVLINK_DOWN/reset-idle"]);
    agents[0].wait_until_seeing();
    cards.pass(10);
    cards.sim("link gpu1 3 down");
    agents[0].wait_for_faults(&["gpu1 faulty dcgm:NVLINK_DOWN/reset-idle"]);
    assert_eq!(agents[0].device("gpu1")["faults"][0]["message"], "GPU 1 has these NVLinks down: 3");
}

#[test]
fn nvml_failing_for_a_while_is_no_sign_of_a_reset() {
    let node = driver_only();
    let agent = node.start(&format!("[nvsentinel]\nsocket = {:?}", node.path("no-connector")));
    agent.wait_until_seeing();
    node.sim("fault gpu3 xid:74");
    wait_for_state(&agent, "gpu3", "faulty");
    node.sim("driver down");
    agent.wait_until_blind("nvml", "");
    node.sim("driver ok");
    agent.wait_until_seeing();
    read_again(&node, &agent);
    assert_eq!(agent.device("gpu3")["state"], "faulty");
}

#[test]
fn beside_dcgm_an_agent_that_only_observes_keeps_no_gpu_open() {
    let node = h100("");
    let _agent = node.watched();
    let (dir, uuid) = (node.dir(), node.metadata()["gpus"][3]["uuid"].as_str().unwrap().to_owned());
    let reset =
        || chipmedic().args(["sim", "nvidia-smi"]).arg(&dir).args(["--gpu-reset", "-i", &uuid]).output();
    becomes(|| reset().unwrap().status.success(), true);
}
