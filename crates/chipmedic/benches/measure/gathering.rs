//! `fleet --since` over many agents, beside asking them one at a time.
//!
//! In a fleet each node starts its own exec, but here all would share this machine's cores. So the time of one exec is
//! measured on the test bed, and a stand-in for the API server and the kubelets waits that long before each.

#[allow(dead_code, reason = "shared with the tests, which use the rest")]
#[path = "../../tests/agent/cluster/chart/account.rs"]
mod account;
#[allow(dead_code, reason = "shared with the tests, which use the rest")]
#[path = "../../tests/agent/cluster/chart/release.rs"]
mod release;

use std::{
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use serde_json::{Value, json};

use self::release::Release;
use crate::{
    gateway::{Fleet, in_pod, node_object},
    support::{Agent, NO_OFFENDERS, Node, becomes, chipmedic},
    testbed::Cluster,
    times::{Times, time},
};

const MODEL: &str = "--node h100 --no-dcgm";
const GATHER: &str = "fleet --since 30d --json";
/// About 40 times what a node of the production trace has in a month.
const INCIDENTS: usize = 5;
const STARTED_AT_ONCE: usize = 20;
const ROUNDS: usize = 5;

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = 400, value_parser = clap::value_parser!(u16).range(1..=1000))]
    nodes: u16,
}

fn deploy(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../deploy").join(name)
}

fn output(mut command: Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The time of `fleet --since`, which must have heard of every incident.
fn gather(command: Command, nodes: usize) -> Duration {
    time(|| {
        let history: Value = serde_json::from_str(&output(command)).unwrap();
        let heard = json!([history["nodes"], history["faults"], history["unanswered"]]);
        assert_eq!(heard, json!([nodes, nodes * INCIDENTS, []]));
    })
}

/// Leaves incidents in the agent's state, of which the last is open.
fn strike(node: &Node, ask: impl Fn(&str) -> String) {
    (0..INCIDENTS).for_each(|gpu| _ = node.sim(&format!("fault gpu{gpu} xid:62")));
    becomes(|| ask("incidents --json").lines().count(), INCIDENTS);
    for gpu in 1..INCIDENTS {
        node.sim(&format!("clear gpu{gpu}"));
        ask(&format!("release gpu{gpu}"));
    }
}

fn name(number: usize) -> String {
    format!("node-{number:03}")
}

pub fn main(options: &Options) {
    let count = usize::from(options.nodes);
    let mut fleet = Fleet { latency: on_the_test_bed(count), ..Fleet::default() };
    let nodes: Vec<Node> = (0..count).map(|_| Node::new(MODEL)).collect();
    let mut agents: Vec<Agent> = Vec::new();
    for batch in nodes.chunks(STARTED_AT_ONCE) {
        let started: Vec<Agent> = batch.iter().map(|node| node.start(NO_OFFENDERS)).collect();
        for (node, agent) in batch.iter().zip(started) {
            agent.wait_until_seeing();
            strike(node, |words| agent.ask(&words.split(' ').collect::<Vec<_>>()));
            fleet.add_agent(&name(agents.len()), node);
            agents.push(agent);
        }
    }
    let gateway = fleet.serve();
    let together = Times((0..ROUNDS).map(|_| gather(gateway.command(GATHER), count)).collect());
    let ask =
        |number| output(gateway.command(&format!("incidents --since 30d --json --node {}", name(number))));
    let in_turn =
        time(|| assert_eq!((0..count).map(ask).collect::<String>().lines().count(), count * INCIDENTS));
    let in_turn = Times(vec![in_turn]);
    together.print(&format!("`fleet --since` over {count} agents"));
    in_turn.print("`incidents --node`, one at a time");
    in_turn.print_ratio("one at a time, to side by side", &together);
}

/// Returns the median time of the whole command for one node, as the chart's reader.
fn on_the_test_bed(count: usize) -> Duration {
    let (cluster, node) = (Cluster::up(), Node::new(MODEL));
    cluster.kubectl("label node testbed nvidia.com/gpu.present=true");
    let release = Release::install(&cluster, &node, "nvidia");
    strike(&node, |words| release.ask(words));
    cluster.kubectl(
        "create clusterrolebinding reader --clusterrole chipmedic-reader --serviceaccount default:default",
    );
    let mut config = cluster.json("config view --raw --flatten --minify");
    config["users"][0]["user"] = json!({"token": cluster.kubectl("create token default").trim()});
    let kubeconfig = node.write("kubeconfig", config.to_string());
    let command = || {
        let mut command = chipmedic();
        command.args(GATHER.split(' ')).env("KUBECONFIG", &kubeconfig);
        command
    };
    becomes(|| command().output().unwrap().status.success(), true);
    let one = Times((0..4 * ROUNDS).map(|_| gather(command(), 1)).collect());
    one.print("one node, on the real kubelet");

    // It would take nodes without a kubelet for dead.
    cluster.control("stop", "controller-manager");
    let home = in_pod(release.pod()["metadata"]["name"].as_str().unwrap());
    let items: Vec<Value> = (1..count).map(|number| node_object(&name(number), &home)).collect();
    if !items.is_empty() {
        let list =
            node.write("nodes.json", json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string());
        cluster.kubectl(&format!("create --validate=false -f {}", list.display()));
    }
    Times(vec![gather(command(), count)]).print(&format!("{count} execs, all on that one kubelet"));
    one.percentile(50)
}
