//! What the agent makes of the lines in the kernel's log.

use std::{fs, path::PathBuf};

use crate::support::{Agent, Node, becomes};

const HARMLESS: &str = "NVRM: Xid (PCI:0000:2a:00): 74, pid='<unknown>', name=<unknown>, \
                        NVLink: fatal error detected on link 6(0x1, 0x0, 0x0, 0x0, 0x0, 0x0, 0x0)";
const LOAD: &str = "NVRM: loading NVIDIA UNIX x86_64 Kernel Module  570.148.08";

pub fn field_case(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/agent/fixtures/field-cases").join(name)
}

fn log(node: &Node, message: &str) {
    node.sim_words(&["kmsg", message]);
}

/// Logs a last line, and gives the faults that came before it as `18:00 xid:79/reboot`.
fn graded(node: &Node, agent: &Agent) -> Vec<String> {
    log(node, "NVRM: Xid (PCI:0000:db:00): 14, the end");
    becomes(|| agent.device("gpu7")["faults"][0]["code"].clone(), "xid:14");
    let mut faults = Vec::new();
    for device in agent.status()["devices"].as_array().unwrap().iter().filter(|it| it["name"] != "gpu7") {
        for fault in device["faults"].as_array().unwrap() {
            let [pci, code, level] =
                [&device["pci"], &fault["code"], &fault["level"]].map(|it| it.as_str().unwrap());
            faults.push(format!("{} {code}/{level}", &pci[5..10]));
        }
    }
    faults.sort();
    faults
}

#[test]
fn the_agent_grades_the_field_cases() {
    let cases: [(&str, &[&str]); 6] = [
        (
            "xid154-new-names.log",
            &["41:00 xid:154/reset", "41:00 xid:31/note", "61:00 xid:154/reboot", "81:00 xid:154/reset"],
        ),
        ("xid74-harmless.log", &["2a:00 xid:74/note", "5d:00 xid:74/reset"]),
        ("init-failed.log", &["9c:00 gpu:INIT_FAILED/reset"]),
        ("aer-gave-up.log", &["31:00 pcie:UNRECOVERED/reset-idle"]),
        ("journal-cjk.log", &["3b:00 xid:79/reboot", "af:00 xid:95/reset"]),
        ("talos-dmesg.log", &["4b:00 xid:45/note", "4b:00 xid:62/reset", "c7:00 sxid:24007/reboot"]),
    ];
    for (name, expected) in cases {
        let node = Node::new("--node h100 --no-dcgm");
        let agent = node.watched();
        for line in fs::read_to_string(field_case(name)).unwrap().lines() {
            let Some(start) = line.find("NVRM").or(line.find("nvidia")) else { continue };
            let is_users = line.contains("tester[") || line.contains(" user: ");
            node.sim_words(&["kmsg", &line[start..], "--user"][..2 + usize::from(is_users)]);
        }
        assert_eq!(graded(&node, &agent), expected, "{name}");
    }
}

#[test]
fn what_a_real_driver_logs_for_a_jobs_own_bugs_gives_only_notes() {
    let node = Node::new("--node h100 --no-dcgm");
    let agent = node.watched();
    for record in include_str!("../../../nvidia/tests/recordings/h200-580/job-bugs.kmsg").lines() {
        log(&node, &record.split_once(';').unwrap().1.replace("0000:00:06", "0000:18:00"));
    }
    assert_eq!(graded(&node, &agent), ["18:00 xid:13/note", "18:00 xid:31/note", "18:00 xid:43/note"]);
}

#[test]
fn xids_get_the_cure_that_nvidia_names() {
    let node = Node::new("--node h100 --no-dcgm");
    let agent = node.watched();
    for (bus, text) in [
        ("18", "154, GPU recovery action changed from 0x0 (None) to 0x4 (Drain and Reset)"),
        ("2a", "154, GPU recovery action changed from 0x0 (None) to 0x5 (Recover IMEX Domain)"),
        ("3a", "94, pid=7, name=a, Contained: SM (0x1). RST: No, D-RST: Yes"),
        ("5d", "175, Timeout after 6s of waiting for RPC response from GPU0 GSP!"),
        ("9a", "78, Guest driver is incompatible with host driver"),
        ("ab", "159, CHI non-data error"),
        ("ba", "149, NETIR_LINK_EVT Fatal XC0 i0 Link 01 (0x026025c6 0x00000000)"),
    ] {
        log(&node, &format!("NVRM: Xid (PCI:0000:{bus}:00): {text}"));
    }
    assert_eq!(
        graded(&node, &agent),
        [
            "18:00 xid:154/reset-idle",
            "2a:00 xid:154/note",
            "3a:00 xid:94/reset-idle",
            "5d:00 xid:175/reset",
            "9a:00 xid:78/note",
            "ab:00 xid:159/reset",
            "ba:00 xid:149/note"
        ]
    );
}

#[test]
fn a_switchs_link_fault_reboots_the_node_only_before_hopper() {
    let hopper = Node::new("--node h100 --no-dcgm");
    let model = hopper.write(
        "a100.json",
        hopper.metadata().to_string().replace("H100", "A100").replace("Hopper", "Ampere"),
    );
    let ampere = Node::new(&format!("--node {} --no-dcgm", model.display()));
    for (node, expected) in [(hopper, "06:00 sxid:20034/note"), (ampere, "06:00 sxid:20034/reboot")] {
        let agent = node.watched();
        node.sim("fault nvswitch1 sxid:20034");
        assert_eq!(graded(&node, &agent), [expected]);
    }
}

#[test]
fn a_bare_xid_74_counts_only_where_the_kernels_line_is_missing() {
    let node = Node::new("--node h100 --speed 5");
    log(&node, HARMLESS);
    let agent = node.watched();
    node.checked_again();
    log(&node, HARMLESS);
    node.sim("xid gpu1 74");
    node.sim("xid gpu3 74");
    agent.wait_for_faults(&["gpu1 healthy xid:74/note", "gpu3 faulty xid:74/reset"]);
    node.checked_again();
    assert_eq!(agent.history(), ["raised gpu1 xid:74", "raised gpu3 xid:74"]);

    // DCGM's health check repeats the Xid to an agent that knows nothing of it.
    drop(agent);
    fs::remove_dir_all(node.state_dir()).unwrap();
    let agent = node.watched();
    node.checked_again();
    agent.wait_for_faults(&["gpu1 healthy xid:74/note", "gpu3 faulty xid:74/reset"]);

    log(&node, &HARMLESS.replace("(0x1,", "(0x100,"));
    agent.wait_for_faults(&["gpu1 faulty xid:74/reset", "gpu3 faulty xid:74/reset"]);
}

#[test]
fn a_load_of_the_driver_ends_the_xids_before_it_and_none_after() {
    let node = Node::new("--node h100 --no-dcgm");
    let xid = |bus| log(&node, &format!("NVRM: Xid (PCI:0000:{bus}:00): 109, CTX SWITCH TIMEOUT"));
    xid("18");
    log(&node, LOAD);
    xid("2a");
    let agent = node.watched();
    assert_eq!(graded(&node, &agent), ["2a:00 xid:109/reset"]);
    log(&node, LOAD);
    becomes(|| agent.device("gpu1")["state"].clone(), "healthy");
}
