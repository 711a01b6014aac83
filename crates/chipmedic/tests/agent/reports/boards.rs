//! Which board a report is about, and what it says.

use std::fs;

use serde_json::json;

use super::*;
use crate::support::{L2, L5};

#[test]
fn a_gpus_report_has_its_identity_its_counters_and_its_tests() {
    let node = gpus();
    let agent = node.watched();
    for (field, count) in [(312, 41), (313, 2), (394, 5), (393, 3), (342, 9), (344, 17), (345, 1)] {
        node.sim(&format!("set gpu3 {field} {count}"));
    }
    agent.ask(&["test", "gpu3", "--unfenced"]);
    let (ticket, gpu) = (agent.ask(&["report", "gpu3"]), &node.metadata()["gpus"][3]);
    for line in [
        &format!("| Serial number | `{}` |", gpu["serial_number"].as_str().unwrap()),
        &format!("| Device id | `{}` |", gpu["uuid"].as_str().unwrap()),
        "| Board part number | `692-2G520-0200-000` |",
        "| Module id | `4` |",
        "| VBIOS | `96.00.99.00.01` |",
        "| PCI address | `0000:5d:00.0` |",
        "| ECC errors, corrected, aggregate | 41 |",
        "| ECC errors, uncorrected, aggregate | 2 |",
        "| Remapped rows, correctable | 5 |",
        "| Remapped rows, uncorrectable | 3 |",
        "| SRAM errors, corrected, volatile | 9 |",
        "| SRAM errors, corrected, aggregate | 17 |",
        "| SRAM errors, uncorrectable parity, aggregate | 1 |",
        "## RMA criteria: not met",
        "field diagnostic confirms",
        "| passed |",
    ] {
        assert!(ticket.contains(line), "{line}\n{ticket}");
    }
    assert!(!ticket.contains("not known"), "{ticket}");
    assert_eq!(report(&agent, "gpu2")["tests"], json!([]));
    let refusal = agent.command(&["report", "gpu9"]);
    assert!(refusal.status.code() == Some(2) && String::from_utf8_lossy(&refusal.stderr).contains("gpu7"));
}

#[test]
fn a_criterion_is_judged_only_by_a_flag_that_was_read_after_the_last_fault() {
    let node = gpus();
    node.sim("set gpu2 346 unsupported");
    let agent = node.watched();
    wait_for_boards(&node, "remap_failed");
    node.sim("fault gpu0 xid:64");
    node.sim("set gpu1 346 1");
    node.sim("fault gpu3 xid:79");
    captured(&agent, "gpu0", "fault");
    captured(&agent, "gpu3", "fault");
    node.sim("lose gpu0");
    let verdicts = |gpu| {
        let rma = report(&agent, gpu)["rma"].take();
        [&rma, &rma["criteria"][0], &rma["criteria"][1]].map(|it| it["verdict"].as_str().unwrap().to_owned())
    };
    assert_eq!(verdicts("gpu0")[..2], ["met", "met"]);
    assert_eq!(verdicts("gpu1"), ["met", "not-met", "met"]);
    assert_eq!(verdicts("gpu2"), ["not-known", "not-met", "not-known"]);
    assert_eq!(verdicts("gpu3"), ["not-known"; 3]);
    assert_eq!(verdicts("gpu4"), ["not-met"; 3]);
}

#[test]
fn a_gpu_that_has_left_and_been_replaced_keeps_its_report() {
    let node = gpus();
    node.sim("set gpu3 312 41");
    let agent = node.watched();
    let [serial, uuid] =
        ["serial_number", "uuid"].map(|it| node.metadata()["gpus"][3][it].as_str().unwrap().to_owned());
    wait_for_boards(&node, &serial);
    node.sim("fault gpu3 xid:79");
    let incident = captured(&agent, "gpu3", "fault");
    assert_eq!(incident["captures"][0]["moment"], "before-fault");
    assert_eq!(incident["captures"][0]["counters"]["ecc_corrected_aggregate"], 41);
    let incident: Value = serde_json::from_str(&agent.ask(&["incidents", "--json"])).unwrap();
    assert_eq!(incident["serial"], serial);
    node.sim("unplug gpu3");
    // Once the agent has seen it go, a release takes it out of the inventory.
    let state = || (agent.command(&["release", &uuid]), report(&agent, &uuid)["state"].take()).1;
    becomes(state, Value::Null);
    assert_eq!(report(&agent, "0000:5d:00.0")["device_id"], uuid);

    drop(agent);
    node.sim("plug gpu3 --uuid GPU-new");
    node.sim("reboot");
    let agent = node.watched();
    wait_for_boards(&node, "GPU-new");
    let new = report(&agent, "gpu3");
    assert_eq!((&new["device_id"], codes(&new)), (&json!("GPU-new"), vec![]));
    assert!(agent.ask(&["report", "gpu3"]).contains(&format!("`chipmedic report {uuid}`")));
    for name in [&serial, &uuid] {
        let ticket = agent.ask(&["report", name]);
        for part in
            [&serial, "| State | gone;", "corrected, aggregate | 41 |", "] NVRM: Xid (PCI:0000:5d:00): 79"]
        {
            assert!(ticket.contains(part), "{part}\n{ticket}");
        }
    }
}

fn has_ended(incident: &Value) -> bool {
    !incident["ended"].is_null()
}

#[test]
fn a_swapped_npu_inherits_no_incident() {
    for model in ["910b", "a5", "310p"] {
        let node = Node::new(&format!("--node {model} --speed 20"));
        let agent = node.watched();
        node.sim("fault npu2 ascend:80E01801");
        assert_eq!(
            captured(&agent, "npu2", "fault")["captures"][0]["counters"]["ecc_uncorrected_volatile"],
            1
        );
        let old = report(&agent, "npu2");
        let serial = old["facts"]["serial"].as_str().unwrap();
        assert_eq!((&old["facts"]["driver"], &old["rma"]), (&json!("25.5.0"), &Value::Null));
        let incident: Value = serde_json::from_str(&agent.ask(&["incidents", "--json"])).unwrap();
        assert_eq!([&incident["serial"], &incident["board"]], [serial; 2]);
        node.sim("clear npu2");
        let is_over = || (agent.command(&["release", "npu2"]), agent.incidents(&[])).1.iter().all(has_ended);
        becomes(is_over, true);

        drop(agent);
        node.sim("plug npu2 --uuid NEW-1");
        node.sim(&format!("fault npu2 {L5}"));
        let agent = node.watched();
        captured(&agent, "NEW-1", "fault");
        let new = report(&agent, "npu2");
        assert_eq!((codes(&new), &new["earlier_boards"][0]["name"]), (vec![L5], &json!(serial)), "{model}");
        let old = report(&agent, old["facts"]["die_id"].as_str().unwrap());
        assert!(old["state"].is_null() && codes(&old)[0] == "ascend:80E01801" && !codes(&old).contains(&L5));
    }
}

#[test]
fn a_new_npus_fault_does_not_join_the_open_incident_of_the_one_before() {
    for is_dead_on_arrival in [true, false] {
        let node = Node::new("--node 910b --speed 20");
        let agent = node.watched();
        node.sim("fault npu2 ascend:80E01801");
        captured(&agent, "npu2", "fault");
        agent.ask(&["isolate", "npu2", "--reason", "RMA"]);
        let serial = report(&agent, "npu2")["facts"]["serial"].as_str().unwrap().to_owned();
        let pci = agent.device("npu2")["pci"].as_str().unwrap().to_owned();

        drop(agent);
        node.sim("plug npu2 --uuid NEW-1");
        node.sim("reboot");
        let fail = || {
            node.sim_words(&["kmsg", &format!("devdrv {pci}: the successor complains")]);
            node.sim(&format!("fault npu2 {L5}"));
        };
        is_dead_on_arrival.then(fail);
        let agent = node.watched();
        wait_for_boards(&node, "NEW-1");
        (!is_dead_on_arrival).then(fail);
        captured(&agent, "NEW-1", "fault");
        assert_eq!(codes(&report(&agent, "npu2")), [L5], "{is_dead_on_arrival}");

        // The order stays with the slot, and holds the old incident open.
        let old = || agent.incidents(&[&serial]).remove(0);
        assert!(!has_ended(&old()));
        agent.ask(&["release", "npu2"]);
        becomes(|| old()["outcome"].take(), "replaced");
        assert!(!old().to_string().contains(L5), "{}", old());
        assert!(!agent.incidents(&["npu2"]).iter().any(|it| it.to_string().contains("80E01801")));
        let has_line = |board| agent.ask(&["report", board]).contains("the successor complains");
        assert_eq!([has_line("NEW-1"), has_line(&serial)], [true, false], "{is_dead_on_arrival}");
    }
}

#[test]
fn an_npu_whose_label_cannot_be_read_goes_by_its_die_id() {
    let node = Node::new("--node 910b --speed 20");
    node.sim("misbehave unknown-status --only dcmi_get_device_elabel_info");
    let agent = node.watched();
    node.sim(&format!("fault npu2 {L2}"));
    captured(&agent, "npu2", "fault");
    let incident: Value = serde_json::from_str(&agent.ask(&["incidents", "--json"])).unwrap();
    let ticket = agent.ask(&["report", "npu2"]);
    assert!(ticket.contains(&format!("| Die id | `{}` |", incident["board"].as_str().unwrap())), "{ticket}");
    assert!(ticket.contains("| Serial number | not known |"), "{ticket}");
}

#[test]
fn foreign_text_stays_text_and_no_job_is_named() {
    const HOSTILE: &str = "x` | <img src=x> [a](http://b) \\| @all\n```\n# ``y";
    let node = gpus();
    let agent = node.watched();
    node.sim_words(&["kmsg", &format!("NVRM: Xid (PCI:0000:5d:00): 119, pid=7, name=secret-job, {HOSTILE}")]);
    node.sim_words(&["kmsg", "0000:5d:00.0 forged by secret-user", "--user"]);
    node.sim_words(&["kmsg", "NVRM: Xid (PCI:0000:18:00): 13, of a secret neighbour"]);
    captured(&agent, "gpu3", "fault");
    agent.ask(&["isolate", "gpu3", "--reason", "for secret-user"]);

    let files = bundle(&node, &agent, "gpu3");
    assert!(files.values().all(|it| !String::from_utf8_lossy(it).contains("secret")));
    let ticket = agent.ask(&["report", "gpu3"]);
    let parts: Vec<&str> = ticket.split("```").collect();
    assert!(parts.len() == 3 && parts[1].contains("<img") && parts[0].contains("<img"), "{ticket}");
    let prose: String = parts[0].split('`').step_by(2).collect();
    assert!(["<", "](", "@", "http", "\\"].iter().all(|it| !prose.contains(it)), "{prose}");
    assert_eq!(parts[0].lines().find(|it| it.contains("<img")).unwrap().matches('|').count(), 6);

    let link = node.path("link");
    std::os::unix::fs::symlink(node.path("elsewhere"), &link).unwrap();
    assert!(!agent.command(&["report", "gpu3", "--bundle", link.to_str().unwrap()]).status.success());
    assert!(link.is_symlink() && !link.exists());
    let kept = node.write("ticket.md", "mine");
    assert!(!agent.command(&["report", "gpu3", "--bundle", kept.to_str().unwrap()]).status.success());
    assert_eq!(std::fs::read(kept).unwrap(), b"mine");
}

#[test]
fn a_report_writes_nothing_and_a_pause_keeps_the_driver_closed() {
    let node = Node::new("--node h100 --speed 200 --no-dcgm");
    let agent = node.watched();
    wait_for_boards(&node, "serial");
    let written = || fs::metadata(node.state_dir().join("evidence/boards.json")).unwrap().modified().unwrap();
    let before = written();
    node.sim("set gpu3 312 41");
    assert_eq!(report(&agent, "gpu3")["counters"]["values"]["ecc_corrected_aggregate"], 41);
    assert_eq!(written(), before);
    // The hourly reading finds it.
    wait_for_boards(&node, "\"ecc_corrected_aggregate\":41");

    agent.ask(&["pause"]);
    let (opened, paused) = (node.count("driver_opened"), report(&agent, "gpu3"));
    assert!(paused["problem"].as_str().unwrap().contains("paused") && node.count("driver_opened") == opened);
    assert_eq!(paused["counters"]["values"]["ecc_corrected_aggregate"], 41);
}
