use std::{
    fs::{self, File},
    io::{Read, Write},
    net::TcpStream,
    time::Duration,
};

use rustix::fs::{CWD, Mode, OFlags, mkfifoat};

use super::{ENDLESS_BOOT, is_persistence_back, process_figure, recovering, unhealthy};
use crate::support::{Agent, Connector, L5, Monitor, Node, becomes, eventually};

const NONE: [&str; 0] = [];

fn identities(agent: &Agent) -> Vec<String> {
    let line = |it: &serde_json::Value| format!("{} {} {} {}", it["name"], it["id"], it["pci"], it["model"]);
    agent.status()["devices"].as_array().unwrap().iter().map(line).collect()
}

/// The switch library is not listed until its probe has spoken.
fn start_with(node: &Node, sources: &[(&str, Option<&str>)]) -> Agent {
    let agent = node.start("");
    for (source, _) in sources {
        becomes(|| agent.status()["sources"].to_string().contains(&format!("\"{source}\"")), true);
    }
    agent
}

/// Each source comes with what its blindness says when no string ends, if that blinds it.
fn outlasts_all_mischief(node: &Node, sources: &[(&str, Option<&str>)], isolated: &str, faults: &[&str]) {
    let mut agent = start_with(node, sources);
    agent.wait_until_seeing();
    agent.ask(&["isolate", isolated, "--reason", "smoke"]);
    agent.wait_for_faults(faults);
    let (devices, history) = (identities(&agent), agent.history());

    for (mischief, reason) in [
        ("huge-counts", Some("impossible number")),
        ("negative-counts", Some("impossible number")),
        ("unknown-status", Some("status 123456789")),
        ("endless-strings", None),
    ] {
        // First to a probe that knows the hardware, then to one that has yet to ask.
        node.sim(&format!("misbehave {mischief}"));
        node.pass(6);
        drop(agent);
        agent = start_with(node, sources);
        for (source, without_ends) in sources {
            match reason.or(*without_ends) {
                Some(reason) => agent.wait_until_blind(source, reason),
                None => becomes(|| agent.blindness(source), None::<String>),
            }
        }
        assert_eq!(agent.faults(), faults, "{mischief}");
        node.sim("misbehave none");
        agent.wait_until_seeing();
        assert_eq!(identities(&agent), devices, "{mischief}");
    }

    for (mischief, reason, times) in [("crash", "SIGABRT", 4.0), ("hang", "did not return", 2.0)] {
        node.sim(&format!("misbehave {mischief}"));
        for (source, _) in sources {
            let series =
                format!("chipmedic_probe_restarts_total{{source=\"{source}\",cause=\"{mischief}\"}}");
            eventually(|| {
                // One more may be reading the boards' counters.
                assert!(agent.probes().len() <= sources.len() + 1);
                assert_eq!(agent.get("/healthz").0, 200);
                (agent.metric(&series) >= Some(times)).then_some(()).ok_or(series.clone())
            });
            agent.wait_until_blind(source, reason);
        }
    }
    node.sim("misbehave none");
    agent.wait_until_seeing();
    node.pass(12);
    assert_eq!((identities(&agent), agent.history()), (devices, history));
}

const GPU_FAULTS: [&str; 2] =
    ["gpu1 faulty dcgm:VOLATILE_DBE_DETECTED/reset", "gpu2 isolated device:ISOLATED/isolate"];

#[test]
fn nothing_that_libdcgm_does_wrong_changes_a_device_or_a_verdict() {
    let node = Node::dcgm_only();
    node.sim("set gpu1 311 1");
    outlasts_all_mischief(&node, &[("dcgm", None)], "gpu2", &GPU_FAULTS);
}

#[test]
fn nothing_that_nvml_does_wrong_changes_a_device_or_a_verdict() {
    let node = Node::new("--node h100 --speed 20 --no-dcgm");
    node.sim("set gpu1 311 1");
    outlasts_all_mischief(&node, &[("nvml", Some("no fresh data"))], "gpu2", &GPU_FAULTS);
}

#[test]
fn nothing_that_libdcmi_or_the_switch_library_does_wrong_changes_a_device_or_a_verdict() {
    let node = Node::new("--node a3 --chips 4 --speed 20 --switch-library");
    node.sim(&format!("fault npu1 {L5}"));
    node.sim("switch fault [0x00f1fef5,155912,npu,na]");
    let sources = [("dcmi", Some("impossible chip name")), ("lingqu", None)];
    let faults = ["npu1 faulty ascend:8C1FA006/reset", "npu2 isolated device:ISOLATED/isolate"];
    outlasts_all_mischief(&node, &sources, "npu2", &faults);
}

#[test]
fn gpus_that_hang_collect_no_threads() {
    let node = Node::new("--node h100 --speed 20 --no-dcgm");
    let agent = node.start("[nvml]\ndeadline = '1h'\n[kernel_log]\nenabled = false");
    agent.wait_until_seeing();
    (0..3).for_each(|gpu| _ = node.sim(&format!("fault gpu{gpu} gpu:HANG")));
    for look in 1..=5 {
        node.sim(&format!("busy gpu7 {look}"));
        becomes(
            || agent.metric("chipmedic_device_compute_processes{device=\"gpu7\"}"),
            Some(f64::from(look)),
        );
    }
    let threads = || process_figure(agent.probes().first()?.as_raw_nonzero(), "Threads");
    // The second listens to the agent.
    becomes(threads, Some(2 + 3));
}

#[test]
fn a_process_list_that_makes_no_sense_allows_no_reset() {
    for (model, device, code, function, reason) in [
        ("910a", "npu1", L5, "dcmi_get_device_resource_info", "impossible number of processes"),
        ("h100 --no-dcgm", "gpu1", "xid:62", "nvmlDeviceGetComputeRunningProcesses_v3", "process"),
    ] {
        let node = Node::new(&format!("--speed 10 --node {model}"));
        node.sim(&format!("busy {device} 1"));
        node.sim(&format!("misbehave negative-counts --only {function}"));
        let agent = recovering(&node, ENDLESS_BOOT);
        node.sim(&format!("fault {device} {code} --until reset"));
        agent.wait_until_waiting(device, reason);
        node.sim(&format!("misbehave unknown-status --only {function}"));
        agent.wait_until_waiting(
            device,
            if device == "npu1" { "status 123456789" } else { "process 5010000" },
        );
        assert_eq!(node.resets(), NONE);
    }
}

#[test]
fn a_reset_call_that_works_and_then_crashes_hangs_or_lies_ends_with_the_ring_back() {
    let node = Node::new("--node 910a --speed 60");
    let agent = recovering(&node, ENDLESS_BOOT);
    for mischief in ["crash", "unknown-status", "hang"] {
        let before = node.resets().len();
        node.sim(&format!("misbehave {mischief} --only dcmi_set_device_reset"));
        node.sim(&format!("fault npu1 {L5} --until reset"));
        becomes(|| node.resets().len() > before, true);
        becomes(|| unhealthy(&agent.status()), NONE);
        becomes(|| agent.probes().len(), 1);
    }
    assert!(node.resets().iter().all(|it| it == "in-band 0,1,2,3 with 0"), "{:?}", node.resets());
}

#[test]
fn nvml_that_crashes_around_a_reset_leaves_persistence_mode_on() {
    let node = Node::new("--node h100 --speed 10 --no-dcgm");
    node.sim("persistence gpu3 on");
    node.sim("misbehave crash --only nvmlDeviceSetPersistenceMode");
    let agent = recovering(&node, ENDLESS_BOOT);
    node.sim("fault gpu3 xid:119");
    becomes(|| node.resets(), ["in-band gpu3 with 0"]);
    becomes(|| unhealthy(&agent.status()), NONE);
    assert!(node.count("persistence_set") >= 2 && is_persistence_back(&node, "gpu3"));
}

#[test]
fn no_mischief_passes_for_the_boot_that_a_reset_waits_for() {
    for (model, device, code, cure) in [("a5", "npu1", L5, "reset"), ("h100", "gpu1", "xid:119", "clear")] {
        let node = Node::new(&format!("--speed 10 --node {model}"));
        node.sim("resets --in-band no-boot");
        let agent = recovering(&node, ENDLESS_BOOT);
        node.sim(&format!("fault {device} {code} --until reset"));
        agent.wait_until_waiting(device, "to boot");
        for mischief in ["huge-counts", "negative-counts", "endless-strings", "unknown-status", "crash"] {
            node.sim(&format!("misbehave {mischief}"));
            node.pass(4);
            assert_eq!(agent.device(device)["state"], "recovering", "{mischief}");
        }
        node.sim("misbehave none");
        node.sim(&format!("{cure} {device}"));
        becomes(|| unhealthy(&agent.status()), NONE);
        assert_eq!(node.resets().len(), 1);
    }
}

/// As the kubelet's probe judges it: no answer is a failure too.
fn is_alive(address: &str) -> bool {
    let (mut stream, mut response) = (TcpStream::connect(address).unwrap(), String::new());
    stream.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
    stream.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").unwrap();
    stream.read_to_string(&mut response).is_ok() && response.contains(" 200 ")
}

#[test]
fn liveness_fails_while_the_engine_is_stuck_on_a_log_that_nobody_reads() {
    let node = Node::dcgm_only();
    let connector = Connector::new(&node);
    let path = node.path("agent.log");
    mkfifoat(CWD, &path, Mode::RUSR | Mode::WUSR).unwrap();
    let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let mut log = File::from(rustix::fs::open(&path, flags, Mode::empty()).unwrap());
    let mut monitor = Monitor::new(&node);
    monitor.ini = monitor.ini.replace("PollIntervalSeconds = 15", "PollIntervalSeconds = 1");
    let agent = monitor.start();
    fs::remove_file(path).unwrap();
    agent.wait_until_seeing();
    connector.wait_for_greeting();
    let address = agent.status()["listen"].as_str().unwrap().to_owned();
    becomes(|| is_alive(&address), true);

    while log.write(b"\n").is_ok() {}
    node.sim("set gpu1 311 1");
    becomes(|| is_alive(&address), false);
    let _ = log.read_to_end(&mut Vec::new());
    becomes(|| is_alive(&address), true);
}
