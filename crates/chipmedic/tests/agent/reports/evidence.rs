//! What is saved before a reset or a reboot erases it, and the command of `[evidence]`.

use std::fs;

use rustix::process::Pid;

use super::*;
use crate::{
    alone::{hooks, start},
    gpus::recovering,
    support::{BINARY, eventually, is_running},
};

/// The script finds the test's folder in `$0`.
fn command(node: &Node, script: &str, deadline: &str) -> String {
    let words = ["/bin/sh", "-c", script, node.path("").to_str().unwrap()].map(str::to_owned);
    format!("[evidence]\ncommand = {words:?}\ndeadline = '{deadline}'\n")
}

/// A script that never ends, with a child in a session of its own.
const ENDLESS: &str = r#"echo partial >log; setsid /bin/sleep 600 & echo $! >"$0/pid"; wait"#;

fn its_child(node: &Node) -> Pid {
    let read = || fs::read_to_string(node.path("pid")).ok()?.trim().parse().ok().and_then(Pid::from_raw);
    eventually(|| read().ok_or("the command's start".into()))
}

/// The counter at each moment.
fn counts(incident: &Value, counter: &str) -> Vec<String> {
    let line = |it: &Value| format!("{} {}", it["moment"].as_str().unwrap(), it["counters"][counter]);
    let mut lines: Vec<String> = incident["captures"].as_array().unwrap().iter().map(line).collect();
    lines.dedup();
    lines
}

#[test]
fn what_someone_elses_reset_and_reboot_erase_is_kept_with_its_own_incident() {
    let node = gpus();
    let agent = node.watched();
    for (xid, errors) in [(62, 7), (109, 8)] {
        node.sim(&format!("set gpu3 310 {errors}"));
        node.sim(&format!("fault gpu3 xid:{xid}"));
        becomes(
            || codes(&report(&agent, "gpu3")).last().map(ToString::to_string),
            Some(format!("xid:{xid}")),
        );
        captured(&agent, "gpu3", "fault");
        node.pass(10);
        node.sim("reset gpu3");
        agent.wait_for_faults(&[]);
    }
    node.sim("reboot");
    let after = report(&agent, "gpu3");
    assert_eq!(after["counters"]["values"]["ecc_corrected_volatile"], 0);
    for (place, xid, errors) in [(0, "): 62", "fault 7"), (1, "): 109", "fault 8")] {
        let (incident, lines) = (&after["incidents"][place], &after["incidents"][place]["kernel_lines"]);
        assert_eq!(counts(incident, "ecc_corrected_volatile"), [errors]);
        assert!(lines[0].as_str().unwrap().contains(xid) && lines[1].is_null(), "{lines}");
    }

    // The ids start again, and the old files are still there.
    drop(agent);
    chipmedic_agent::store::FILES.iter().for_each(|name| _ = fs::remove_file(node.state_dir().join(name)));
    let agent = node.watched();
    node.sim("fault gpu3 xid:74");
    let incident = captured(&agent, "gpu3", "fault");
    assert_eq!(
        (&incident["id"], counts(&incident, "ecc_corrected_volatile")),
        (&1.into(), vec!["fault 0".into()])
    );
    assert!(!incident["kernel_lines"].to_string().contains("): 62"));
}

#[test]
fn counters_and_lines_are_saved_afresh_before_our_reset_and_our_reboot() {
    for (xid, moment) in [("109", "before-reset"), ("62 --until reboot", "before-reboot")] {
        let node = gpus();
        let reboot = [BINARY, "sim", "reboot", node.dir().to_str().unwrap()].map(str::to_owned);
        let level = "[faults.'xid:62']\nlevel = 'reboot'\n";
        let agent =
            start(&node, "recover", &format!("{}[reboot]\ncommand = {reboot:?}\n{level}", hooks(&node)));
        agent.wait_until_seeing();
        node.sim("busy gpu3 1");
        node.sim(&format!("fault gpu3 xid:{xid}"));
        captured(&agent, "gpu3", "fault");
        node.sim("set gpu3 312 7");
        node.sim_words(&["kmsg", "pcieport: AER: error received from 0000:5d:00.0"]);
        node.sim("busy gpu3 0");
        becomes(|| node.count("reset") + node.count("reboot"), 1);
        let incident = captured(&agent, "gpu3", moment);
        assert!(counts(&incident, "ecc_corrected_aggregate").contains(&format!("{moment} 7")), "{incident}");
        assert!(incident["kernel_lines"][1].as_str().unwrap().contains("AER"), "{incident}");
    }
}

#[test]
fn a_reset_waits_for_the_command_and_then_for_a_process_that_came_meanwhile() {
    let node = gpus();
    let script = r#"echo $$ >"$0/pid"; until test -e "$0/go"; do /bin/sleep 0.05; done
        mkdir deep; head -c 500000 /dev/urandom | tee "$0/dump" >deep/dump; : >empty; echo done"#;
    let agent = recovering(&node, &command(&node, script, "30m"));
    node.sim("fault gpu3 xid:119");
    its_child(&node);
    agent.wait_for_steps(&["recovering"]);
    node.pass(30);
    agent.wait_for_steps(&["recovering"]);
    node.sim("busy gpu3 1");
    node.write("go", "");
    agent.wait_until_waiting("gpu3", "process");
    assert_eq!(node.resets(), [""; 0]);
    node.sim("busy gpu3 0");
    becomes(|| node.resets(), ["in-band gpu3 with 0"]);

    let runs = captured(&agent, "gpu3", "before-reset")["runs"].take();
    assert!(runs[0]["outcome"] == "/bin/sh exited with 0" && runs[1].is_null(), "{runs}");
    let (files, folder) = (bundle(&node, &agent, "gpu3"), runs[0]["folder"].as_str().unwrap());
    let names = files.keys().map(|it| it.replace(folder, "run"));
    assert_eq!(
        Vec::from_iter(names).join(" "),
        "run/deep/dump run/empty run/stdout.txt incident-1/counters.json incident-1/kernel.log report.json report.md"
    );
    assert!(files[&format!("{folder}/deep/dump")] == fs::read(node.path("dump")).unwrap());
    assert!(String::from_utf8_lossy(&files["incident-1/kernel.log"]).contains("): 119"));
}

#[test]
fn a_command_and_a_driver_call_that_hang_only_delay_the_reset() {
    let node = gpus();
    let agent = recovering(&node, &command(&node, ENDLESS, "1m"));
    wait_for_boards(&node, "serial");
    node.sim("stall nvmlDeviceGetVbiosVersion");
    node.sim("fault gpu3 xid:109");
    let child = its_child(&node);
    becomes(|| node.resets(), ["in-band gpu3 with 0"]);
    assert!(!is_running(child));
    node.sim("stall none");
    agent.wait_for_steps(&["recovering", "reset", "recovered"]);
    let ticket = agent.ask(&["report", "gpu3"]);
    assert!(ticket.contains("no counter could be read: `the device did not answer`"), "{ticket}");
    assert!(bundle(&node, &agent, "gpu3").values().any(|it| it == b"partial\n"));
}

#[test]
fn a_pause_ends_the_command_and_so_does_too_much_output() {
    let node = gpus();
    let script = format!(r#"test -e "$0/pid" && truncate -s 65M huge; {ENDLESS}"#);
    let agent = node.start(&command(&node, &script, "30m"));
    agent.wait_until_seeing();
    node.sim("fault gpu3 xid:119");
    let child = its_child(&node);
    agent.ask(&["pause"]);
    assert!(!is_running(child));
    agent.ask(&["resume"]);
    agent.wait_until_seeing();

    node.sim("fault gpu5 xid:119");
    let outcome = |gpu| report(&agent, gpu)["incidents"][0]["runs"][0]["outcome"].clone();
    becomes(|| outcome("gpu5"), "/bin/sh wrote more than is kept");
    assert_eq!(outcome("gpu3"), "/bin/sh was stopped for a reset or a pause");
    assert!(bundle(&node, &agent, "gpu5").keys().all(|it| !it.ends_with("huge")));
}

#[test]
fn evidence_that_cannot_be_written_or_read_stops_no_reset_and_no_report() {
    let node = gpus();
    fs::create_dir(node.state_dir()).unwrap();
    fs::write(node.state_dir().join("evidence"), "").unwrap();
    let agent = recovering(&node, &command(&node, ENDLESS, "30m"));
    node.sim("fault gpu3 xid:119");
    agent.wait_for_steps(&["recovering", "reset", "recovered"]);
    assert!(agent.log().contains("cannot save the evidence of incident 1") && !node.path("pid").exists());
    let report = report(&agent, "gpu3");
    assert!(report["facts"]["serial"].is_string() && codes(&report) == ["xid:119"], "{report}");
}

#[test]
fn doctor_finds_a_command_that_is_not_there() {
    let node = gpus();
    let config = node.config("[evidence]\ncommand = ['/no/bug-report.sh']");
    let mut doctor = crate::support::chipmedic();
    doctor
        .args(["doctor", "--listen", "127.0.0.1:0", "--config"])
        .arg(config)
        .env("CHIPMEDIC_SIM", node.dir());
    for variable in ["CHIPMEDIC_DEVICE_PLUGIN_DIR", "CHIPMEDIC_POD_RESOURCES_SOCKET"] {
        doctor.env(variable, node.path("no-kubelet"));
    }
    let output = doctor.output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(!output.status.success() && text.contains("/no/bug-report.sh is not found"), "{text}");
}

#[test]
fn no_reset_is_on_record_or_made_while_the_command_lingers_and_a_pause_comes() {
    let node = Node::new("--node h100 --no-dcgm");
    let script = r#"trap 'touch "$0/told"' TERM; until test -e "$0/go"; do sleep 0.1; done"#;
    let agent = recovering(&node, &command(&node, script, "2s"));
    node.sim("fault gpu3 xid:109");
    becomes(|| node.path("told").exists(), true);
    node.pass(2);
    std::thread::scope(|scope| {
        scope.spawn(|| agent.ask(&["pause"]));
        becomes(|| agent.status()["paused"].is_null(), false);
        node.write("go", "");
    });
    assert!(agent.events().iter().all(|it| it["event"] != "reset") && node.resets().is_empty());
    agent.ask(&["resume"]);
    becomes(|| node.resets(), ["in-band gpu3 with 0"]);
}

#[test]
fn repeats_on_one_mig_instance_blame_no_other_and_a_fault_that_gets_worse_is_saved_again() {
    let node = gpus();
    node.sim("mig gpu3 2");
    node.sim("busy gpu3/0 1");
    node.sim("busy gpu3/1 1");
    let agent = node.watched();
    for round in 0..3 {
        node.pass(if round == 0 { 0 } else { 65 });
        node.sim("fault gpu3/1 xid:94");
    }
    captured(&agent, "gpu3", "fault");
    becomes(|| agent.workloads("gpu3").as_array().is_some_and(|it| !it.is_empty()), true);
    assert_eq!(agent.workloads("gpu3").as_array().unwrap().len(), 1, "{}", agent.workloads("gpu3"));

    let line = "NVRM: Xid (PCI:0000:5d:00): 94, pid=99, name=train, Contained: SM (0x1). RST: Yes, D-RST: No";
    node.sim_words(&["kmsg", line]);
    becomes(|| report(&agent, "gpu3")["incidents"][0]["kernel_lines"].to_string().contains("RST: Yes"), true);
}
