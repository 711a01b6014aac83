use std::{fs, os::unix::fs::PermissionsExt};

use super::{doctor, driver_only, h100, hardware_story, recovering, start_recovering, wait_for_return};
use crate::support::{Agent, BINARY, Node, becomes};

#[test]
fn another_holder_is_named_and_waited_for() {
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
fn a_reset_needs_every_mig_instance_idle() {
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
    becomes(|| agent.log().matches("no GPU is reset").count(), 1);
    agent.wait_until_waiting("gpu3", warning);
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

/// The agent's own reset is held up by this, and by nothing that it could clear away.
#[track_caller]
fn assert_named(node: &Node, config: &str, obstacle: &str) -> Agent {
    let agent = recovering(node, config);
    node.sim("fault gpu3 xid:48");
    agent.wait_until_waiting("gpu3", obstacle);
    assert!(doctor(node, &agent).contains(obstacle));
    agent.wait_for_steps(&[]);
    assert_eq!(hardware_story(node), [""; 0]);
    agent
}

pub fn script(node: &Node, name: &str, text: &str) -> std::path::PathBuf {
    fs::set_permissions(node.write("unready", text), fs::Permissions::from_mode(0o755)).unwrap();
    fs::rename(node.path("unready"), node.path(name)).unwrap();
    node.path(name)
}

#[test]
fn nvidia_drm_with_modeset_bars_a_reset_only_before_driver_595() {
    let node = h100("--no-dcgm");
    let modules = node.dir().join("root/sys/module");
    fs::create_dir_all(modules.join("nvidia_drm/parameters")).unwrap();
    fs::write(modules.join("nvidia_drm/parameters/modeset"), "Y\n").unwrap();
    let agent = assert_named(&node, "", "nvidia_drm holds every GPU");
    fs::rename(node.write("version", "595.45.04\n"), modules.join("nvidia/version")).unwrap();
    wait_for_return(&node, &agent, &["gpu3"]);
}

#[test]
fn nvidia_smi_is_tried_behind_its_wrapper_before_anything_is_fenced() {
    let node = h100("--no-dcgm");
    let tool = node.path("nvidia-smi");
    let config =
        format!("[nvml]\nreset_command = ['/usr/bin/env', 'A=b', {tool:?}, '-r', '-i', '{{uuids}}']");
    let agent = assert_named(&node, &config, "the reset command cannot run");
    script(&node, "nvidia-smi", &format!("#!/bin/sh\nexec {BINARY} sim nvidia-smi {:?} \"$@\"", node.dir()));
    wait_for_return(&node, &agent, &["gpu3"]);
}

#[test]
fn an_operators_own_reset_command_is_never_run_for_a_trial() {
    let node = h100("--no-dcgm");
    let own = script(&node, "own", "#!/absent/sh\n");
    let config = format!("[nvml]\nreset_command = [{own:?}, 'nvidia-smi', '{{uuids}}']");
    let agent = assert_named(&node, &config, "needs /absent/sh");
    node.sim("hold gpu3 nvtop");
    script(&node, "own", &format!("#!/bin/sh\necho >> {:?}", node.path("was-run")));
    agent.wait_until_waiting("gpu3", "nvtop");
    assert!(doctor(&node, &agent).contains("only nvidia-smi can be tried"));
    assert!(!node.path("was-run").exists());
}

/// As the runbook says: stop the service, and start it again after the reset.
fn reset_after_stopping_the_host_engine(fault: &str, config: &str) {
    let node = h100("");
    (0..8).for_each(|gpu| _ = node.sim(&format!("hold gpu{gpu} nv-hostengine")));
    let agent = recovering(&node, config);
    node.sim(fault);
    agent.wait_until_waiting("gpu3", "nv-hostengine");
    becomes(|| agent.device("gpu3")["faults"].to_string().contains("\"dcgm\""), true);
    assert!(doctor(&node, &agent).contains("no label of this node stops it"));
    node.sim("driver down --only dcgm");
    agent.wait_until_blind("dcgm", "");
    (0..8).for_each(|gpu| _ = node.sim(&format!("let-go gpu{gpu}")));
    becomes(|| (node.resets().len(), agent.device("gpu3")["state"].take()), (1, "healthy".into()));
    node.sim("driver ok --only dcgm");
    agent.wait_until_seeing();
    node.checked_again();
    assert_eq!((agent.faults(), node.resets().len()), (vec![], 1));
}

#[test]
fn a_double_bit_error_is_cured_though_the_host_engine_was_stopped_for_the_reset() {
    reset_after_stopping_the_host_engine("fault gpu3 xid:48", "[recovery.waits]\nboot = '20s'");
}

#[test]
fn a_fault_that_only_dcgm_sees_is_reset_once_the_host_engine_is_stopped() {
    reset_after_stopping_the_host_engine("xid gpu3 95", "[recovery.waits]\nboot = '20s'");
}

#[test]
fn a_wait_for_a_process_starts_few_others_and_ends_with_it() {
    let node = driver_only();
    let agent = recovering(&node, "");
    node.sim("busy gpu3 1");
    node.sim("fault gpu3 xid:48");
    agent.wait_until_waiting("gpu3", "to leave");
    let (began, before) = (node.uptime(), node.count("driver_opened"));
    node.pass(120);
    // The probe looks every 10 s.
    let opened = (node.count("driver_opened") - before) as u64;
    assert!(opened <= (node.uptime() - began).as_secs() / 6, "{opened}");
    node.sim("busy gpu3 0");
    wait_for_return(&node, &agent, &["gpu3"]);
}
