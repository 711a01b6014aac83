//! A program with the flags of MindCluster's device plugin, in Volcano mode. Each has a real cluster to itself.

use std::{
    fs,
    thread::sleep,
    time::{Duration, Instant},
};

use serde_json::Value;

use crate::{
    audit::{Audit, tally},
    contender::{Contenders, Figure, Figures, Running, idle_figures, shell},
    support::Node,
    testbed::{Cluster, NPU},
    times::{Times, phase},
    usage::{Usage, family_in_test_bed},
};

const CHIPS: usize = 8;
/// Each withdraws its chip, and has no rule on repeats.
const CODES: [&str; 8] =
    ["80C98001", "80CB8001", "80CF8000", "80CF8009", "80D38001", "80D58001", "80DD8001", "80DF8000"];
const FLAGS: [&str; 3] =
    ["-useAscendDocker=true", "-volcanoType=true", "-logFile=/var/log/plugin/plugin.log"];
const WARM_UP: Duration = Duration::from_secs(20);
const PATIENCE: Duration = Duration::from_secs(90);

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    contenders: Contenders,

    /// Each is a fault on every chip. With more, they would be held as flapping
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u8).range(1..=32))]
    rounds: u8,

    #[arg(long, default_value = "5m")]
    idle: humantime::Duration,
}

pub fn main(options: &Options) {
    options.contenders.compare("compat ascend", |line| measure(options, line));
}

fn measure(options: &Options, line: &str) -> Figures {
    let mut audit = Audit::of(["plugin".to_owned()].into_iter());
    let cluster = Cluster::up_with(&[], &[("TESTBED_APISERVER_ARGS", &audit.api_server_flags())]);
    let node = Node::new("--node 910b");
    let mut command = cluster.as_plugins_pod();
    command.env("CHIPMEDIC_SIM", node.dir()).args(shell(line)).args(FLAGS);
    let start = Instant::now();
    let agent = Running::start(&mut command, node.path("agent.log"));
    let first = until_healthy(&cluster, CHIPS) - start;

    let usage = || Usage::of(&family_in_test_bed(agent.pid()));
    sleep(WARM_UP);
    audit.take();
    let before = usage();
    sleep(options.idle.into());
    let mut figures = idle_figures(&before, &usage());
    let requests = audit.take();
    eprintln!("While idle, {line} made these requests: {}", tally(&requests, 1.0));
    let writes = requests.iter().filter(|request| request.is_write()).count();

    let mut listed = Times::default();
    for code in CODES.iter().cycle().take(options.rounds.into()) {
        for chip in 0..CHIPS {
            sleep(phase(listed.0.len(), Duration::from_secs(1)));
            let start = Instant::now();
            node.sim(&format!("fault npu{chip} ascend:{code}"));
            listed.0.push(until_healthy(&cluster, CHIPS - chip - 1) - start);
        }
        (0..CHIPS).for_each(|chip| _ = node.sim(&format!("clear npu{chip}")));
        until_healthy(&cluster, CHIPS);
    }
    figures.extend([
        ("idle writes to the API server", Figure::Amount(writes as f64, "")),
        ("idle requests of any kind", Figure::Amount(requests.len() as f64, "")),
        ("start to the kubelet's first list", Figure::Times(Times(vec![first]))),
        ("driver event to the kubelet", Figure::Times(listed)),
    ]);
    figures
}

/// The kubelet writes its healthy devices to this file whenever ListAndWatch has brought a list.
fn until_healthy(cluster: &Cluster, count: usize) -> Instant {
    let (path, start) = (cluster.plugin_dir().join("kubelet_internal_checkpoint"), Instant::now());
    loop {
        let checkpoint: Value =
            serde_json::from_slice(&fs::read(&path).unwrap_or_default()).unwrap_or_default();
        let healthy = checkpoint["Data"]["RegisteredDevices"][NPU].as_array().map_or(0, Vec::len);
        if healthy == count {
            return Instant::now();
        }
        assert!(start.elapsed() < PATIENCE, "the kubelet has {healthy} healthy chips, not {count}");
        sleep((start.elapsed() / 50).max(Duration::from_micros(250)));
    }
}
