use std::fs;

use super::{h100, hardware_story, recovering, start_recovering, wait_for_return};
use crate::support::{Agent, BINARY, Node, becomes};

#[test]
fn f19_another_holder_is_named_and_waited_for() {
    let node = h100("--no-dcgm");
    let agent = recovering(&node, "");
    node.sim("persistence gpu3 on");
    for (gpu, program) in [(3, "nv-fabricmanager"), (3, "dcgm-exporter"), (3, "nvtop"), (2, "Xorg")] {
        node.sim(&format!("hold gpu{gpu} {program}"));
    }
    node.sim("fault gpu3 xid:48");
    agent.wait_until_waiting("gpu3", "nvtop");
    node.sim("let-go gpu3 nvtop");
    let waiting_on = || agent.device("gpu3")["waiting_on"].to_string();
    becomes(
        || ["dcgm-exporter", "nvtop", "fabric", "Xorg"].map(|it| waiting_on().contains(it)),
        [true, false, false, false],
    );
    assert_eq!(hardware_story(&node), [""; 0]);

    node.sim("let-go gpu3 dcgm-exporter");
    wait_for_return(&node, &agent, &["gpu3"]);
    assert_eq!(hardware_story(&node), ["off", "reset", "on"]);
}

#[test]
fn the_stand_in_for_nvidia_smi_refuses_a_gpu_that_is_held() {
    let node = h100("--reset-time 0s");
    let reset =
        || chipmedic_simulator::run_words(&["nvidia-smi", node.dir().to_str().unwrap(), "-r", "-i", "3"]);
    node.sim("mig gpu3 2");
    let holds = [
        ("busy gpu3/1 1", "busy gpu3/1 0"),
        ("busy gpu3 1", "busy gpu3 0"),
        ("hold gpu3 nvtop", "let-go gpu3"),
        ("persistence gpu3 on", "persistence gpu3 off"),
    ];
    for (holds, lets_go) in holds {
        node.sim(holds);
        assert!(reset().is_err(), "{holds}");
        node.sim(lets_go);
    }
    reset().unwrap();
    let agent = node.start("[dcgm]\nembedded = true\n[nvml]\nenabled = false");
    agent.wait_until_seeing();
    assert!(reset().is_err());
    assert_eq!((node.resets().len(), node.count("reset_refused")), (1, 5));
}

#[test]
fn f16_a_reset_needs_every_mig_instance_idle() {
    let node = h100("--no-dcgm");
    node.sim("mig gpu3 3");
    node.sim("busy gpu3/0 1");
    node.sim("busy gpu3/2 2");
    let agent = recovering(&node, "");
    node.sim("fault gpu3 xid:48");
    agent.wait_until_waiting("gpu3", "processes 5030500, 5031500, 5031501 to leave");
    node.sim("busy gpu3/0 0");
    agent.wait_until_waiting("gpu3", "processes 5031500, 5031501 to leave");
    node.sim("busy gpu3/2 0");
    wait_for_return(&node, &agent, &["gpu3"]);
    assert_eq!(node.count("reset_refused"), 0);
}

#[test]
fn a_gpu_that_does_not_answer_is_not_idle_while_proc_has_gaps() {
    let node = h100("--no-dcgm");
    let agent = recovering(&node, "");
    let unreadable = node.dir().join("root/proc/4999999");
    fs::write(&unreadable, "").unwrap();
    node.sim("fault gpu3 xid:119");
    agent.wait_until_waiting("gpu3", "cannot read");
    assert_eq!(node.resets(), [""; 0]);
    fs::remove_file(unreadable).unwrap();
    wait_for_return(&node, &agent, &["gpu3"]);
}

#[track_caller]
fn assert_no_means(node: &Node, agent: &Agent, warning: &str) {
    node.sim("fault gpu3 xid:48");
    becomes(|| agent.metric("chipmedic_device_waiting{device=\"gpu3\",on=\"person\"}"), Some(1.0));
    assert_eq!(agent.log().matches(warning).count(), 1);
    agent.wait_for_steps(&[]);
    assert_eq!(hardware_story(node), [""; 0]);
}

#[test]
fn outside_the_hosts_pid_namespace_nothing_is_fenced_or_reset() {
    let node = h100("--no-dcgm");
    let namespace = node.dir().join("root/proc/self/ns/pid");
    fs::remove_file(&namespace).unwrap();
    std::os::unix::fs::symlink("pid:[4026532999]", namespace).unwrap();
    assert_no_means(&node, &recovering(&node, ""), "not in the host's PID namespace");
}

#[test]
fn nothing_is_fenced_or_reset_until_the_reset_command_is_there() {
    let node = h100("--no-dcgm");
    let (program, dir) = (node.path("reset"), node.dir());
    let command = format!("[{program:?}, 'sim', 'nvidia-smi', {dir:?}, '-r', '--id={{uuids}}']");
    let agent = recovering(&node, &format!("[nvml]\nreset_command = {command}"));
    assert_no_means(&node, &agent, "is not found");
    std::os::unix::fs::symlink(BINARY, program).unwrap();
    wait_for_return(&node, &agent, &["gpu3"]);
}

#[test]
fn a_reset_command_that_cannot_name_its_gpus_is_refused() {
    let node = h100("");
    let mut agent = start_recovering(&node, "[nvml]\nreset_command = ['absent', '--gpu-reset']");
    assert_eq!(agent.wait_for_exit().code(), Some(2));
    assert!(agent.log().contains("config.toml:2: an argument must hold {uuids}"));
}
