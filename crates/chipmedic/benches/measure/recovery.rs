//! How much of a recovery's time is the agent's own, beyond the hardware's and the configured waits.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::{
    kubelet::Kubelet,
    launcher::Launcher,
    support::{Agent, L5, Node, becomes},
    testbed::{Cluster, NPU},
    times::Times,
};

const ROUNDS: u32 = 16;
const WAITS: &str = "attempts = 255\n[recovery.waits]\nsettle = '0s'\nlauncher = '0s'";
const IN_CLUSTER: &str =
    "mode = 'recover'\nlisten = '127.0.0.1:0'\n[mindcluster]\nvolcano = true\n[recovery]\n";

/// The agent asks twice a second whether the chips are up, so each round's reset takes another time.
fn reset_time(round: u32) -> Duration {
    Duration::from_millis(2000) + Duration::from_millis(500) * round / ROUNDS
}

fn node(round: u32) -> Node {
    Node::new(&format!("--node 910b --reset-time {}ms", reset_time(round).as_millis()))
}

fn report(what: &str, totals: Vec<Duration>) {
    let hardware = || (0..ROUNDS).map(reset_time);
    Times(totals.iter().zip(hardware()).map(|(total, reset)| *total - reset).collect()).print(what);
    Times(totals).print_ratio("  whole recovery / the reset alone, medians", &Times(hardware().collect()));
}

pub fn main() {
    report("idle ring, to the kubelet's list", (0..ROUNDS).map(idle).collect());
    let cluster = Cluster::up();
    cluster.let_plugin_recover();
    report(
        "idle ring, to the device-info ConfigMap",
        (0..ROUNDS).map(|round| listed(&cluster, round)).collect(),
    );
    report("live job, to its launcher's restart", (0..ROUNDS).map(|round| job(&cluster, round)).collect());
}

fn idle(round: u32) -> Duration {
    let node = node(round);
    let kubelet = Kubelet::new(&node);
    let _agent = kubelet.recover(&format!("[recovery]\n{WAITS}"));
    let plugin = kubelet.plugin("Ascend910", 1);
    let start = Instant::now();
    node.sim(&format!("fault npu3 {L5}"));
    plugin.wait_for_list(|list| list.unhealthy().len() == 8);
    plugin.wait_for_list(|list| list.unhealthy().is_empty()).at - start
}

fn start(cluster: &Cluster, node: &Node, policy: &str) -> Agent {
    let config = node.write("config.toml", format!("{IN_CLUSTER}policy = '{policy}'\n{WAITS}"));
    let agent = cluster.agent(node, &["run", "--config", config.to_str().unwrap()]);
    agent.wait_until_seeing();
    cluster.wait_for_allocatable(NPU, 8);
    cluster.wait_for_list("", "0,1,2,3,4,5,6,7");
    // Its first write must not hold up the next.
    node.pass(2);
    agent
}

fn listed(cluster: &Cluster, round: u32) -> Duration {
    let node = node(round);
    let _agent = start(cluster, &node, "idle");
    let start = Instant::now();
    node.sim(&format!("fault npu3 {L5}"));
    cluster.wait_for_list("", "");
    cluster.wait_for_list("", "0,1,2,3,4,5,6,7");
    start.elapsed()
}

fn job(cluster: &Cluster, round: u32) -> Duration {
    let (node, name) = (node(round), format!("job{round}"));
    let _agent = start(cluster, &node, "jobs");
    cluster.config_map(
        "default",
        &format!("reset-config-{name}"),
        json!({"reset": "true"}),
        json!({"reset.json": ""}),
    );
    let launcher = Launcher::start(cluster, &node, &name, &name, &[0, 1, 2, 3, 4, 5, 6, 7]);
    node.pass(2);
    let start = Instant::now();
    node.sim(&format!("fault npu3 {L5}"));
    becomes(|| launcher.seen(), ["1 reset unrecovered", "1 reset recovered"]);
    let took = start.elapsed();
    launcher.end();
    took
}
