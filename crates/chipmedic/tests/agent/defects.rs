//! The right behaviour for each known defect of the Python monitor, by its number in the reference list.

use tonic::Code;

use crate::support::{Connector, Monitor, Node, becomes, eventually};

const DBE: &str = "Mem GPU=3 VOLATILE_DBE_DETECTED COMPONENT_RESET";

#[test]
fn each_code_is_raised_and_cleared_by_itself() {
    let node = Node::h100();
    let connector = Connector::new(&node);
    let _agent = Monitor::new(&node).greeted(&connector);
    node.sim("xid gpu3 31");
    connector.expect(&["Mem GPU=3 XID_ERROR NONE"]);
    for _ in 0..2 {
        node.sim("set gpu3 311 1");
        connector.expect(&[DBE]);
        assert!(connector.is_cordoned());
        node.sim("set gpu3 311 0");
        becomes(|| connector.briefs(), ["Mem GPU=3 ok VOLATILE_DBE_DETECTED"]);
        assert_eq!(
            connector.events()[0].message,
            "GPU Mem watch no longer reports DCGM_FR_VOLATILE_DBE_DETECTED"
        );
        assert!(!connector.is_cordoned());
        connector.clear();
    }
}

#[test]
fn suppression_hides_only_its_code_under_either_name() {
    let node = Node::h100();
    let connector = Connector::new(&node);
    let suppressed = "SuppressedErrorCodes = DCGM_FR_XID_ERROR, DCGM_FR_CLOCKS_EVENT_THERMAL";
    let monitor =
        Monitor::new(&node).set("dcgmhealthcheck", suppressed).map("DCGM_FR_CLOCKS_EVENT_POWER,RESTART_VM");
    let agent = monitor.greeted(&connector);
    node.sim("xid gpu3 31");
    node.sim("fault gpu3 dcgm:CLOCK_THROTTLE_THERMAL");
    node.sim("set gpu3 311 1");
    connector.expect(&[DBE]);
    node.sim("fault gpu3 dcgm:CLOCK_THROTTLE_POWER");
    connector.expect(&["Power GPU=3 CLOCK_THROTTLE_POWER NONE"]);
    for code in ["XID_ERROR", "CLOCK_THROTTLE_THERMAL"] {
        let series = format!("dcgm_health_check_suppressed_incidents_total{{error_code=\"DCGM_FR_{code}\"}}");
        eventually(|| agent.metric(&series).ok_or(series.clone()));
    }
}

#[test]
fn no_gpu_is_blamed_for_a_switch_or_for_imex_nor_a_switch_for_a_gpu() {
    let node = Node::new("--node h100 --speed 20 --dcgm 4.6.0");
    let connector = Connector::new(&node);
    let agent = Monitor::new(&node).greeted(&connector);
    node.sim("fault gpu0 dcgm:IMEX_UNHEALTHY");
    node.sim("xid gpu1 74");
    connector.expect(&["All GPU=1 XID_ERROR NONE"]);
    node.sim("fault nvswitch2 sxid:20034");
    becomes(
        || connector.briefs(),
        ["NvswitchFatal NVSWITCH=2 NVSWITCH_FATAL_ERROR CONTACT_SUPPORT STORE_ONLY"],
    );
    let event = &connector.events()[0];
    assert_eq!(
        (event.component_class.as_str(), event.entities_impacted.len(), event.metadata.len()),
        ("NVSWITCH", 1, 0)
    );

    drop(agent);
    let _agent = Monitor::new(&node).set("dcgmhealthcheck", "ImexMonitoringEnabled = true").start();
    let imex = "Nvlink NODE=node-1 IMEX_UNHEALTHY CONTACT_SUPPORT".to_owned();
    becomes(|| connector.briefs().contains(&imex), true);
}

#[test]
fn a_lost_gpu_is_a_fault_also_after_dcgm_has_forgotten_it() {
    let node = Node::h100();
    let connector = Connector::new(&node);
    let _agent = Monitor::new(&node).greeted(&connector);
    node.sim("set gpu3 311 1");
    connector.expect(&[DBE]);
    node.sim("lose gpu3");
    connector.expect(&["All GPU=3 FALLEN_OFF_BUS RESTART_BM"]);
    node.sim("restart-dcgm");
    node.pass(20);
    node.checked_again();
    let uuid = node.metadata()["gpus"][3]["uuid"].clone();
    let names_it = |event: &chipmedic_nvsentinel::wire::HealthEvent| {
        event.entities_impacted.iter().any(|e| uuid == e.entity_value)
    };
    assert!(!connector.events().iter().any(names_it));
    assert!(connector.is_cordoned());

    node.sim("plug gpu3");
    node.sim("reboot");
    becomes(|| connector.is_cordoned(), false);
}

#[test]
fn a_blank_clears_nothing() {
    let node = Node::h100();
    let connector = Connector::new(&node);
    let _agent = Monitor::new(&node).greeted(&connector);
    node.sim("set gpu3 311 1");
    connector.expect(&[DBE]);
    node.sim("set gpu3 153 -9");
    connector.expect(&["ThermalMargin GPU=3 GPU_TEMP_HW_SLOWDOWN_VIOLATION CONTACT_SUPPORT STORE_ONLY"]);
    node.sim("set gpu4 395 1");
    connector.expect(&["Mem GPU=4 ROW_REMAP_FAILURE CONTACT_SUPPORT"]);
    node.sim("set gpu4 395 blank");
    for kind in ["blank", "unsupported"] {
        node.sim(&format!("set gpu3 311 {kind}"));
        node.sim(&format!("set gpu3 153 {kind}"));
        node.pass(3);
        node.checked_again();
        assert_eq!(connector.briefs(), [""; 0]);
    }
}

#[test]
fn a_full_response_hides_no_gpu_and_clears_none() {
    let node = Node::new("--node h100 --speed 20 --dcgm 3.3.9 --no-nvml");
    let agent = node.watched();
    node.sim("set gpu6 311 1");
    agent.wait_for_faults(&["gpu6 faulty dcgm:VOLATILE_DBE_DETECTED/reset"]);
    for gpu in 0..4 {
        node.sim(&format!("link gpu{gpu} all down"));
    }
    becomes(|| agent.faults().len(), 5);
    node.sim("set gpu7 395 1");
    becomes(|| agent.faults().len(), 6);
    assert!(agent.history().iter().all(|event| event.starts_with("raised")));
}

#[test]
fn run_decides_by_xid_number_and_compat_by_the_mapping() {
    let node = Node::h100();
    let connector = Connector::new(&node);
    let agent = Monitor::new(&node).greeted(&connector);
    node.sim("fault gpu0 xid:62");
    node.sim("clear gpu0");
    connector.expect(&["Thermal GPU=0 THERMAL_VIOLATIONS NONE"]);
    node.sim_words(&["kmsg", "NVRM: Xid (PCI:0000:2a:00): 79, GPU has fallen off the bus."]);
    node.sim("xid gpu2 13 48");
    connector.expect(&["All GPU=2 XID_ERROR NONE"]);
    drop(agent);

    let node = Node::h100();
    let connector = Connector::new(&node);
    let _agent = node.reporting(&connector);
    node.sim("xid gpu2 48");
    connector.expect(&["All GPU=2 XID_ERROR COMPONENT_RESET"]);
    node.sim("restart-dcgm");
    connector.expect(&["All GPU=2 ok"]);
}

#[test]
fn a_latched_fault_ends_with_the_repair_that_it_asked_for() {
    let node = Node::h100();
    let connector = Connector::new(&node);
    let _agent = Monitor::new(&node).map("DCGM_FR_XID_ERROR,COMPONENT_RESET").greeted(&connector);
    node.sim("xid gpu1 95");
    connector.expect(&["All GPU=1 UNCONTAINED_ERROR RESTART_VM"]);
    node.sim("xid gpu3 48");
    connector.expect(&["All GPU=3 XID_ERROR COMPONENT_RESET"]);
    node.sim("set gpu3 311 1");
    connector.expect(&[DBE]);

    // DCGM omits both Xids now, but GPU 3 does not read clean.
    node.sim("restart-dcgm");
    node.pass(3);
    node.checked_again();
    node.sim("fault gpu0 dcgm:CLOCK_THROTTLE_POWER");
    connector.expect(&["Power GPU=0 CLOCK_THROTTLE_POWER NONE"]);
    node.sim("reset gpu3");
    connector.expect(&["All GPU=3 ok", "Mem GPU=3 ok"]);
    assert!(connector.is_cordoned());

    node.sim("reboot");
    becomes(|| connector.is_cordoned(), false);
}

#[test]
fn a_reboot_that_wipes_our_state_still_uncordons() {
    let node = Node::h100();
    let connector = Connector::new(&node);
    let agent = Monitor::new(&node).greeted(&connector);
    node.sim("fault gpu1 xid:79");
    connector.expect(&["All GPU=1 FALLEN_OFF_BUS RESTART_BM"]);
    drop(agent);
    std::fs::remove_dir_all(node.state_dir()).unwrap();
    node.sim("reboot");
    assert!(connector.is_cordoned());
    let _agent = Monitor::new(&node).greeted(&connector);
    assert!(!connector.is_cordoned());
}

#[test]
fn thresholds_are_times_and_an_outage_can_escalate() {
    let node = Node::h100();
    let connector = Connector::new(&node);
    let agent = Monitor::new(&node)
        .set("dcgmconnectivity", "FailureThreshold = 2\nSuccessThreshold = 3")
        .set("dcgmhealthcheck", "ConnectivityFailureEscalationThreshold = 5")
        .greeted(&connector);
    let began = node.uptime();
    node.sim("driver down");
    agent.wait_until_blind("dcgm", "");
    let reported_after = |count: usize| {
        becomes(|| connector.events().len() >= count, true);
        (node.uptime() - began).as_secs()
    };
    assert!(reported_after(1) >= 2 * 15);
    assert!(reported_after(2) >= 5 * 15);
    assert!(connector.events()[1].message.ends_with("consecutive cycles"));
    let back = (node.uptime() - began).as_secs();
    node.sim("driver ok");
    assert!(reported_after(3) >= back + 3 * 15);
    connector.expect(&[
        "DcgmConnectivityFailure DCGM_CONNECTIVITY_ERROR CONTACT_SUPPORT",
        "DcgmConnectivityFailure DCGM_CONNECTIVITY_ERROR RESTART_BM",
        "DcgmConnectivityFailure ok",
    ]);
}

#[test]
fn a_fault_that_may_have_arrived_is_cleared_even_after_a_kill() {
    let node = Node::h100();
    let connector = Connector::new(&node);
    let monitor = Monitor::new(&node);
    let agent = monitor.greeted(&connector);
    connector.answer_with(Some(Code::Unavailable));
    node.sim("set gpu3 311 1");
    becomes(|| connector.is_cordoned(), true);
    drop(agent);

    // The next start's greeting will not name the old board.
    connector.answer_with(None);
    node.sim("plug gpu3 --uuid GPU-new");
    node.sim("reboot");
    let _agent = monitor.start();
    becomes(|| connector.is_cordoned(), false);
    let uuids: Vec<String> = connector
        .events()
        .into_iter()
        .flat_map(|event| event.entities_impacted)
        .map(|e| e.entity_value)
        .collect();
    assert!(uuids.contains(&"GPU-new".to_owned()));
}

#[test]
fn a_fault_that_ended_undelivered_is_history_and_survives_a_kill() {
    let node = Node::h100();
    let mut connector = Connector::new(&node);
    let agent = Monitor::new(&node).greeted(&connector);
    connector.stop();
    node.sim("set gpu3 311 1");
    becomes(|| agent.history().len(), 1);
    node.sim("set gpu3 311 0");
    becomes(|| agent.history().len(), 2);
    eventually(|| {
        agent
            .metric("health_events_insertion_skipped_pc_unavailable_total")
            .filter(|n| *n > 0.0)
            .ok_or("a skip".into())
    });
    drop(agent);

    connector.start();
    let _agent = Monitor::new(&node).start();
    connector.wait_for_greeting();
    let told: Vec<String> = connector.briefs().into_iter().filter(|event| event.contains("DBE")).collect();
    assert_eq!(
        told,
        [format!("{DBE} STORE_ONLY"), "Mem GPU=3 ok VOLATILE_DBE_DETECTED STORE_ONLY".to_owned()]
    );
    assert!(!connector.is_cordoned());
}

#[test]
fn codes_that_the_mapping_does_not_know_cordon_nothing() {
    let node = Node::new("--node h100 --speed 20 --dcgm 4.6.0");
    let connector = Connector::new(&node);
    let _agent = Monitor::new(&node).map("DCGM_FR_141,REPLACE_VM").greeted(&connector);
    node.sim("xid gpu0 94");
    connector.expect(&["All GPU=0 CONTAINED_ERROR NONE"]);
    node.sim("fault gpu1 dcgm:140");
    connector.expect(&["Driver GPU=1 140 NONE"]);
    assert!(!connector.is_cordoned());
    node.sim("fault gpu1 dcgm:141");
    connector.expect(&["Driver GPU=1 141 REPLACE_VM"]);
}

#[test]
fn corrupt_metadata_is_reported_replaced_by_dcgms_word_and_read_again() {
    let node = Node::h100();
    let connector = Connector::new(&node);
    let mut monitor = Monitor::new(&node);
    monitor.metadata = node.write("metadata.json", "{\n\"gpus\": [");
    let agent = monitor.greeted(&connector);
    assert!(agent.log().contains("metadata.json:2"));
    node.sim("set gpu3 311 1");
    becomes(|| connector.briefs(), [DBE]);
    assert_eq!(node.metadata()["gpus"][3]["uuid"], connector.events()[0].entities_impacted[2].entity_value);

    connector.clear();
    node.write("metadata.json", node.metadata().to_string());
    becomes(
        || connector.briefs(),
        (0..8).map(|gpu| format!("ThermalMargin GPU={gpu} ok STORE_ONLY")).collect::<Vec<_>>(),
    );
}

#[test]
fn a_wrong_setting_stops_the_start_and_names_its_line() {
    let node = Node::h100();
    let refusal = |command: &mut std::process::Command| {
        let output = command.output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        let entry: serde_json::Value = serde_json::from_slice(&output.stderr).unwrap();
        assert_eq!(entry["level"], "critical");
        entry["event"].as_str().unwrap().to_owned()
    };
    assert!(refusal(Monitor::new(&node).command().env_remove("NODE_NAME")).contains("NODE_NAME"));
    let misspelt = refusal(&mut Monitor::new(&node).map("\nDCGM_FR_NVLINK_DOWN,RESTRAT_VM").command());
    assert!(misspelt.contains("mapping.csv:14") && misspelt.contains("RESTRAT_VM"), "{misspelt}");
    let exposed = Monitor::new(&node).flag("--dcgm-mode=local-managed").flag("--dcgm-addr=0.0.0.0:5555");
    assert!(refusal(&mut exposed.command()).contains("must be localhost"));
}

#[test]
fn links_that_train_after_a_boot_get_no_event_until_they_are_up() {
    let node = Node::h100();
    node.sim("reboot");
    node.sim("link gpu2 all down");
    let connector = Connector::new(&node);
    let _agent = Monitor::new(&node).start();
    connector.wait_for_greeting();
    assert!(!connector.briefs().iter().any(|event| event.starts_with("Nvlink GPU=2")));
    connector.clear();
    node.pass(45);
    node.sim("link gpu2 all up");
    connector.expect(&["Nvlink GPU=2 ok"]);
}

#[test]
fn an_operators_isolation_asks_for_no_reboot() {
    let node = Node::h100();
    let connector = Connector::new(&node);
    let agent = Monitor::new(&node).greeted(&connector);
    agent.ask(&["isolate", "gpu3"]);
    connector.expect(&["All GPU=3 DEVICE_ISOLATED CONTACT_SUPPORT"]);
}
