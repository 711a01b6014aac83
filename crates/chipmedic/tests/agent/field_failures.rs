//! What went wrong for operators of other agents, by the number of its row in the reference list.

use rustix::process::{Signal, kill_process};

use crate::support::{Connector, Monitor, Node, becomes, eventually};

#[test]
fn an_applications_xid_leaves_the_gpu_schedulable_and_is_never_fatal() {
    let node = Node::h100();
    let connector = Connector::new(&node);
    let agent = node.reporting(&connector);
    for xid in [13, 31, 43, 45] {
        node.sim(&format!("fault gpu4 xid:{xid}"));
    }
    agent.wait_for_faults(&["gpu4 healthy xid:13/note xid:31/note xid:43/note xid:45/note"]);
    node.checked_again();
    assert_eq!(agent.device("gpu4")["schedulable"], true);
    assert_eq!(connector.briefs(), ["All GPU=4 XID_ERROR NONE"]);
    assert!(!connector.events()[0].is_fatal);
}

#[test]
fn imex_and_codes_of_a_newer_dcgm_are_shown_and_take_nothing_out() {
    let node = Node::h100();
    node.sim("fault gpu0 dcgm:IMEX_UNHEALTHY");
    node.sim("fault gpu1 dcgm:140");
    let agent = node.watched();
    assert_eq!(agent.faults(), ["gpu1 degraded dcgm:140/degrade"]);
    assert_eq!(agent.device("gpu1")["schedulable"], true);
    assert_eq!(agent.status()["node_faults"][0]["code"], "dcgm:IMEX_UNHEALTHY");
    assert_eq!(agent.status()["node_faults"][0]["level"], "note");

    drop(agent);
    node.start("[faults.'dcgm:140']\nlevel = 'retire'").wait_for_faults(&["gpu1 faulty dcgm:140/retire"]);
}

#[test]
fn links_may_train_after_a_boot_but_one_that_stays_down_is_reported() {
    let node = Node::dcgm_only();
    node.sim("reboot");
    node.sim("link gpu1 all down");
    node.sim("link gpu2 5 down");
    let agent = node.watched();
    node.pass(60);
    node.sim("link gpu1 all up");
    agent.wait_for_faults(&["gpu2 faulty dcgm:NVLINK_DOWN/reset-idle"]);
    assert!(node.uptime().as_secs() >= 180);
    assert_eq!(agent.history(), ["raised gpu2 dcgm:NVLINK_DOWN"]);
}

#[test]
fn an_engine_that_is_late_or_away_is_blindness_and_no_fault() {
    let node = Node::dcgm_only();
    node.sim("driver down");
    let agent = node.start("");
    for round in 0..2 {
        agent.wait_until_blind("dcgm", "no nv-hostengine answers");
        node.pass(90 * round);
        let gpu = agent.device("gpu0");
        assert_eq!((&gpu["state"], &gpu["schedulable"]), (&"unknown".into(), &true.into()));
        node.sim("driver ok");
        becomes(|| agent.device("gpu0")["state"].clone(), "healthy");
        node.sim("driver down");
    }
    assert_eq!(agent.history(), [""; 0]);
    node.sim("driver ok");
    node.sim("set gpu6 311 1");
    agent.wait_for_faults(&["gpu6 faulty dcgm:VOLATILE_DBE_DETECTED/reset"]);
}

#[test]
fn a_short_outage_cordons_nothing_and_a_long_one_is_cleared() {
    let node = Node::h100();
    let connector = Connector::new(&node);
    let agent = Monitor::new(&node).greeted(&connector);
    node.sim("driver down");
    agent.wait_until_blind("dcgm", "");
    node.pass(60);
    node.sim("driver ok");
    agent.wait_until_seeing();
    node.checked_again();
    assert_eq!(connector.briefs(), [""; 0]);

    let began = node.uptime();
    node.sim("driver down");
    connector.expect(&["DcgmConnectivityFailure DCGM_CONNECTIVITY_ERROR CONTACT_SUPPORT"]);
    assert!((node.uptime() - began).as_secs() >= 120);
    node.sim("driver ok");
    connector.expect(&["DcgmConnectivityFailure ok"]);
    assert!(!connector.is_cordoned());
}

#[test]
fn a_passing_xid_ends_and_its_stale_value_is_no_new_event() {
    let node = Node::h100();
    let config = "[faults.'xid:94']\nlevel = 'restart'\nends = '60s'";
    let agent = node.start(config);
    agent.wait_until_seeing();
    node.sim("fault gpu2 xid:94");
    let story = ["raised gpu2 xid:94", "ended gpu2 xid:94 quiet"];
    becomes(|| agent.history(), story);
    assert_eq!(agent.device("gpu2")["schedulable"], true);

    // DCGM still repeats the incident, and the kernel still has the line.
    drop(agent);
    let agent = node.start(config);
    node.checked_again();
    assert_eq!(agent.history(), story);
}

#[test]
fn the_first_answer_after_a_kill_has_the_fault_though_no_source_does() {
    let node = Node::h100();
    let agent = node.watched();
    node.sim("xid gpu2 95");
    agent.wait_for_faults(&["gpu2 faulty xid:95/reset"]);
    drop(agent);
    node.sim("restart-dcgm");

    let agent = node.start("");
    assert_eq!(agent.faults(), ["gpu2 faulty xid:95/reset"]);
    node.checked_again();
    assert_eq!(agent.history(), ["raised gpu2 xid:95"]);
}

#[test]
fn a_hung_call_is_reported_while_the_kernel_log_is_still_read() {
    let node = Node::dcgm_only();
    let agent = node.watched();
    node.sim("driver hang");
    agent.wait_until_blind("dcgm", "did not return within 45.0s");
    node.sim("fault gpu1 xid:119");
    agent.wait_for_faults(&["gpu1 faulty xid:119/reset"]);

    let hangs = || agent.metric("chipmedic_probe_restarts_total{source=\"dcgm\",cause=\"hang\"}");
    eventually(|| hangs().filter(|count| *count >= 3.0).ok_or("three hangs".into()));
    assert!(agent.probes().len() <= 1);
    assert_eq!(agent.get("/healthz").0, 200);
    node.sim("driver ok");
    agent.wait_until_seeing();
}

#[test]
fn a_gpu_whose_corrected_errors_stall_the_check_is_named() {
    let node = Node::dcgm_only();
    node.sim("rate gpu5 310 3000");
    node.sim("stall dcgmHealthCheck");
    let agent = node.start("");
    agent.wait_for_faults(&["gpu5 degraded dcgm:VOLATILE_SBE_DETECTED/degrade"]);
    assert!(agent.blindness("dcgm").is_some());
}

#[test]
fn a_probe_that_crashes_or_is_stopped_is_replaced() {
    let node = Node::dcgm_only();
    let agent = node.watched();
    node.sim("driver crash");
    agent.wait_until_blind("dcgm", "SIGABRT");
    node.sim("driver ok");
    agent.wait_until_seeing();

    let stopped = agent.probes()[0];
    kill_process(stopped, Signal::STOP).unwrap();
    node.sim("set gpu0 311 1");
    agent.wait_for_faults(&["gpu0 faulty dcgm:VOLATILE_DBE_DETECTED/reset"]);
    assert!(!agent.probes().contains(&stopped));
}

#[test]
fn the_log_is_read_from_the_start_of_this_boot_and_only_once() {
    let node = Node::h100();
    node.sim("fault gpu0 xid:119");
    node.sim("reboot");
    node.sim("fault gpu3 xid:79");
    node.sim_words(&["kmsg", "NVRM: Xid (PCI:0000:5d:00): 154, GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)"]);
    node.pass(17);
    let faults = ["gpu3 faulty xid:79/reboot xid:154/reboot"];
    let agent = node.watched();
    assert_eq!(agent.faults(), faults);

    drop(agent);
    node.sim("fault gpu1 xid:13");
    let agent = node.watched();
    assert_eq!(agent.history(), ["raised gpu3 xid:79", "raised gpu3 xid:154", "raised gpu1 xid:13"]);
    assert_eq!(agent.device("gpu3")["faults"][0]["count"], 1);

    drop(agent);
    node.sim("reboot");
    node.sim("fault gpu2 xid:120");
    assert_eq!(node.watched().faults(), ["gpu2 faulty xid:120/reset"]);
}

#[test]
fn an_xid_after_a_flood_and_an_overrun_is_caught() {
    let node = Node::h100();
    let agent = node.watched();
    node.sim("kmsg noise --repeat 50000");
    node.sim_words(&["kmsg", "NVRM: Xid (PCI:0000:2a:00): 62, halted", "--lost", "7000"]);
    agent.wait_for_faults(&["gpu1 faulty xid:62/reset"]);
    becomes(|| agent.metric("chipmedic_source_records_lost_total{source=\"kernel-log\"}"), Some(7000.0));
    assert_eq!(agent.blindness("kernel-log"), None);
}

#[test]
fn the_drivers_recovery_action_counts_whatever_dcgms_health_says() {
    for version in ["4.5.2", "4.6.0"] {
        let node = Node::new(&format!("--node h100 --speed 20 --no-nvml --dcgm {version}"));
        let agent = node.watched();
        node.sim_words(&["kmsg", "NVRM: Xid (PCI:0000:2a:00): 120, GSP task exception"]);
        node.sim("set gpu1 1523 1");
        agent.wait_for_faults(&["gpu1 faulty xid:120/reset dcgm:GPU_RECOVERY_RESET/reset"]);
        node.checked_again();
        assert_eq!(agent.history().len(), 2);

        // That the driver no longer asks for a reset shows that one was made.
        node.sim("reset gpu1");
        agent.wait_for_faults(&[]);
    }
}

#[test]
fn a_lasting_power_brake_degrades_and_capping_does_not() {
    let node = Node::dcgm_only();
    let agent = node.watched();
    node.sim("set gpu0 112 0x4");
    node.sim("set gpu1 112 0x84");
    node.sim("set gpu2 112 blank");
    agent.wait_for_faults(&["gpu1 degraded gpu:POWER_BRAKE/degrade"]);
    assert_eq!(agent.device("gpu1")["schedulable"], true);
    node.sim("set gpu1 112 0x4");
    becomes(|| agent.history(), ["raised gpu1 gpu:POWER_BRAKE", "ended gpu1 gpu:POWER_BRAKE cleared"]);
}

#[test]
fn a_gpu_that_only_the_bus_lists_is_named() {
    let node = Node::h100();
    node.sim("unplug gpu7 --keep-on-bus");
    node.sim("restart-dcgm");
    let agent = node.watched();
    agent.wait_for_faults(&["gpu7 faulty device:UNLISTED/retire"]);
    assert_eq!(agent.device("gpu7")["pci"], "0000:db:00.0");

    agent.ask(&["release", "gpu7"]);
    node.checked_again();
    assert_eq!(agent.faults(), [""; 0]);
}

#[test]
fn a_node_that_comes_back_with_seven_names_the_eighth_though_indices_shift() {
    let node = Node::h100();
    let agent = node.watched();
    let (missing, next) = (agent.device("gpu3"), agent.device("gpu4"));
    drop(agent);
    node.sim("unplug gpu3");
    node.sim("reboot");

    let agent = node.start("boot_grace = '20s'");
    agent.wait_for_faults(&["gpu@0000:5d:00.0 faulty device:ABSENT/retire"]);
    assert_eq!(agent.device("gpu@0000:5d:00.0")["id"], missing["id"]);
    assert_eq!(agent.device("gpu3")["id"], next["id"]);

    agent.ask(&["release", missing["id"].as_str().unwrap(), "--reason", "sent for repair"]);
    node.checked_again();
    assert_eq!(agent.faults(), [""; 0]);
    assert_eq!(agent.status()["devices"].as_array().unwrap().len(), 7 + 4);
}

#[test]
fn capping_is_a_metric_and_flapping_is_damped() {
    let node = Node::h100();
    let agent = node.watched();
    node.sim("rate gpu0 240 1000000");
    for round in 0..12 {
        for (margin, capped) in [(-5, 4), (30, 0)] {
            node.sim(&format!("set gpu1 153 {margin}"));
            node.sim(&format!("set gpu0 112 {capped}"));
            becomes(
                || agent.metric("chipmedic_device_power_capped{device=\"gpu0\"}"),
                Some(f64::from(capped / 4)),
            );
        }
        assert!(agent.history().len() <= 9, "round {round}");
    }
    node.sim("fault gpu2 xid:48");
    agent.wait_for_faults(&["gpu1 degraded gpu:THERMAL_MARGIN/degrade", "gpu2 faulty xid:48/reset"]);
    assert_eq!(agent.history().len(), 9 + 1);
}
