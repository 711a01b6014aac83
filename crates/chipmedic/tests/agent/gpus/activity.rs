//! Slow GPUs and hung jobs, which are only reported.

use std::{fs, os::unix::fs::symlink};

use rustix::process::{Signal, kill_process};

use super::{driver_only, read_again, recovering};
use crate::support::{Agent, Connector, Node, becomes, binary};

const SOON: &str = "[faults]
'gpu:JOB_HUNG' = { raise_after = '10s' }
'gpu:SLOW' = { raise_after = '10s', clear_after = '0s' }
";

/// Gives each GPU from the first on one process, of this job and kind.
fn run_jobs(node: &Node, jobs: &[(u32, &str)]) {
    for (gpu, (job, kind)) in jobs.iter().enumerate() {
        node.sim(&format!("busy gpu{gpu} 1 --job {job} --kind {kind}"));
    }
}

fn message(agent: &Agent, gpu: &str) -> String {
    agent.device(gpu)["faults"][0]["message"].as_str().unwrap_or_default().to_owned()
}

#[test]
fn a_hung_job_is_a_note_after_minutes_that_names_its_idle_gpu_and_takes_nothing_out() {
    let node = driver_only();
    let agent = recovering(&node, "");
    let began = node.uptime();
    run_jobs(&node, &[(1, "hung"), (1, "hung"), (1, "idle-server"), (2, "idle-server"), (3, "hung")]);
    becomes(|| agent.metric("chipmedic_device_job_waiting{device=\"gpu0\"}"), Some(1.0));
    assert_eq!(String::from_utf8(agent.command(&["check"]).stdout).unwrap().trim(), "OK: 8 healthy");
    becomes(|| agent.faults(), [0, 1, 4].map(|gpu| format!("gpu{gpu} healthy gpu:JOB_HUNG/note")));
    assert!((node.uptime() - began).as_secs() >= 360);
    assert!(message(&agent, "gpu1").ends_with("moves data; its job is idle on GPU 2"));
    assert!(message(&agent, "gpu4").contains("is fully busy in Slurm job 3 at"));
    assert!(message(&agent, "gpu4").ends_with("moves data"));
    agent.ask(&["isolate", "gpu4"]);
    let ticket = agent.ask(&["report", "gpu4"]);
    assert!(ticket.contains("is fully busy") && !ticket.contains("job 3"), "{ticket}");
    agent.ask(&["release", "gpu4"]);
    assert!(agent.ask(&["explain", "gpu1"]).contains("stacks"));

    run_jobs(&node, &[(1, "training"); 3]);
    node.sim("busy gpu4 0");
    agent.wait_for_faults(&[]);
    agent.wait_for_steps(&[]);
    assert_eq!(node.resets(), [""; 0]);
}

/// The last GPU's job hangs, and does so last, so its note shows that the others have had their time.
#[track_caller]
fn assert_quiet(model: &str, jobs: &[(u32, &str)]) {
    let node = Node::new(&format!("--node {model} --speed 20 --no-dcgm"));
    run_jobs(&node, jobs);
    let agent = node.start(SOON);
    agent.wait_until_seeing();
    node.pass(30);
    node.sim("busy gpu7 1 --job 99 --kind hung");
    agent.wait_for_faults(&["gpu7 healthy gpu:JOB_HUNG/note"]);
    assert_eq!(agent.history(), ["raised gpu7 gpu:JOB_HUNG"]);
}

#[test]
fn jobs_that_are_only_quiet_or_heavy_raise_nothing() {
    let kinds =
        ["idle-server", "starved-loader", "small-kernels", "small-collectives", "long-kernel", "training"];
    assert_quiet("h100", &(0..).zip(kinds).collect::<Vec<_>>());
}

#[test]
fn ranks_that_wait_for_a_checkpoint_raise_nothing_nor_do_small_kernels_without_gpm() {
    assert_quiet("a100-pcie", &[(1, "checkpoint"), (1, "hung"), (1, "hung"), (2, "small-kernels")]);
}

#[test]
fn a_barrier_that_ends_in_time_raises_nothing() {
    let node = driver_only();
    let agent = node.start("faults.'gpu:JOB_HUNG'.raise_after = '3m'");
    agent.wait_until_seeing();
    run_jobs(&node, &[(1, "idle-server"), (1, "hung")]);
    node.pass(30);
    node.sim("busy gpu7 1 --kind hung");
    node.pass(90);
    run_jobs(&node, &[(1, "training"); 2]);
    agent.wait_for_faults(&["gpu7 healthy gpu:JOB_HUNG/note"]);
    assert_eq!(agent.history(), ["raised gpu7 gpu:JOB_HUNG"]);
}

#[test]
fn a_slow_gpu_is_degraded_with_its_cause_which_is_told_once() {
    let node = Node::h100();
    run_jobs(&node, &[(1, "training"); 8]);
    for gpu in 0..3 {
        node.sim(&format!("defect gpu{gpu} slow"));
    }
    for command in ["set gpu1 112 0x20", "rate gpu1 241 1000", "fault gpu2 gpu:POWER_BRAKE"] {
        node.sim(command);
    }
    // No job is a suspect, so nobody may ask this.
    node.sim("misbehave crash --only nvmlDeviceGetPcieThroughput");
    let agent = recovering(&node, SOON);
    let braked = "gpu2 degraded gpu:POWER_BRAKE/degrade";
    agent.wait_for_faults(&["gpu0 degraded gpu:SLOW/degrade", "gpu1 degraded gpu:SLOW/degrade", braked]);
    let text = message(&agent, "gpu0");
    assert!(
        text.starts_with("GPU 0 runs at 7") && text.contains("7 equally loaded siblings at 15"),
        "{text}"
    );
    assert!(text.ends_with("the driver gives no cause"), "{text}");
    assert!(message(&agent, "gpu1").ends_with("gives heat as the cause"));
    assert_eq!(agent.device("gpu0")["schedulable"], true);
    assert!(agent.ask(&["explain", "gpu0"]).contains("power limit"));
    node.sim("set gpu0 112 0x2");
    becomes(|| message(&agent, "gpu0").ends_with("locked clocks as the cause"), true);

    node.sim("defect gpu0 none");
    node.sim("busy gpu1 0");
    agent.wait_for_faults(&["gpu1 healthy dcgm:CLOCK_THROTTLE_THERMAL/note", braked]);
    assert!(agent.events().iter().all(|event| event["event"] != "blind"));
}

/// `gpu0` is slow, and the job on `gpu3` hangs.
fn slow_and_hung() -> (Node, [&'static str; 2]) {
    let node = driver_only();
    run_jobs(&node, &[(1, "training"), (1, "training"), (1, "training"), (2, "hung")]);
    node.sim("defect gpu0 slow");
    (node, ["gpu0 degraded gpu:SLOW/degrade", "gpu3 healthy gpu:JOB_HUNG/note"])
}

#[test]
fn neither_fault_ends_with_a_new_probe_or_with_missing_data() {
    let (node, faults) = slow_and_hung();
    let agent = node.start(SOON);
    agent.wait_for_faults(&faults);
    agent.probes().into_iter().for_each(|probe| kill_process(probe, Signal::KILL).unwrap());
    node.pass(80);
    for function in ["nvmlDeviceGetUtilizationRates", "nvmlDeviceGetEnforcedPowerLimit", "nvmlGpmMetricsGet"]
    {
        node.sim(&format!("misbehave unknown-status --only {function}"));
        read_again(&node, &agent);
        read_again(&node, &agent);
    }
    assert_eq!(agent.faults(), faults);
    assert_eq!(agent.history().len(), 2, "{:?}", agent.history());
}

#[test]
fn nvsentinel_hears_of_both_and_cordons_for_neither() {
    let (node, faults) = slow_and_hung();
    let connector = Connector::new(&node);
    let agent = node.start(&format!("{SOON}[nvsentinel]\nsocket = {:?}", Connector::socket(&node)));
    agent.wait_for_faults(&faults);
    for event in ["Clock GPU=0 GPU_SLOW NONE", "Job GPU=3 GPU_JOB_HUNG NONE"] {
        connector.arrival(event);
    }
    assert!(connector.events().iter().all(|event| !event.is_fatal) && !connector.is_cordoned());
}

#[test]
fn the_agents_own_test_is_neither_slow_nor_hung() {
    let (node, faults) = slow_and_hung();
    let processes = || fs::read_dir(node.dir().join("root/proc")).unwrap().map(|it| it.unwrap().path());
    let of_jobs: Vec<_> = processes().collect();
    node.sim("defect gpu5 slow");
    node.sim("busy gpu5 1 --kind hung");
    for program in processes().filter(|it| !of_jobs.contains(it)).map(|it| it.join("exe")) {
        fs::remove_file(&program).unwrap();
        symlink(binary().canonicalize().unwrap(), program).unwrap();
    }
    let agent = node.start(SOON);
    agent.wait_for_faults(&faults);
    read_again(&node, &agent);
    assert_eq!(agent.history().len(), 2, "{:?}", agent.history());
}
