//! NVML as a source, and resets of GPUs, judged by the simulated hardware's own log.

mod activity;
mod administrator;
mod built_in_test;
mod evidence;
mod failures;
mod incidents;
mod links;
mod mig;
mod obstacles;
mod offenders;
mod readings;
mod resets;
mod watching;

use serde_json::Value;

use crate::support::{Agent, Node, becomes, chipmedic, eventually};

/// After a reset, every source has ten of the node's seconds to read clean.
fn h100(options: &str) -> Node {
    Node::new(&format!("--node h100 --speed 5 {options}"))
}

fn driver_only() -> Node {
    Node::new("--node h100 --speed 20 --no-dcgm")
}

/// Starts `run --mode recover --unfenced` where there is no kubelet.
fn start_recovering(node: &Node, config: &str) -> Agent {
    let mut command = chipmedic();
    command.args(["run", "--mode", "recover", "--unfenced", "--listen", "127.0.0.1:0", "--config"]);
    command.arg(node.config(config));
    for variable in ["CHIPMEDIC_DEVICE_PLUGIN_DIR", "CHIPMEDIC_POD_RESOURCES_SOCKET"] {
        command.env(variable, node.path("no-kubelet"));
    }
    Agent::spawn(&mut command, node)
}

pub fn recovering(node: &Node, config: &str) -> Agent {
    let agent = start_recovering(node, config);
    agent.wait_until_seeing();
    agent
}

/// What a command prints that looks at the node without an agent.
fn own_look(node: &Node, words: &str) -> String {
    let mut command = chipmedic();
    command.env("CHIPMEDIC_SIM", node.dir()).args(words.split(' '));
    for variable in ["CHIPMEDIC_DEVICE_PLUGIN_DIR", "CHIPMEDIC_POD_RESOURCES_SOCKET"] {
        command.env(variable, node.path("no-kubelet"));
    }
    String::from_utf8(command.output().unwrap().stdout).unwrap()
}

/// What `doctor` finds beside the running agent.
fn doctor(node: &Node, agent: &Agent) -> String {
    let (mode, config) = (agent.status()["mode"].take(), node.path("config.toml"));
    let arguments =
        ["doctor", "--json", "--mode", mode.as_str().unwrap(), "--config", config.to_str().unwrap()];
    String::from_utf8(agent.command(&arguments).stdout).unwrap()
}

#[track_caller]
fn wait_for_state(agent: &Agent, gpu: &str, state: &str) {
    becomes(|| agent.device(gpu)["state"].clone(), state);
}

/// Waits until these are all the resets, and every GPU is back.
#[track_caller]
fn wait_for_return(node: &Node, agent: &Agent, resets: &[&str]) {
    let expected: Vec<String> = resets.iter().map(|gpus| format!("in-band {gpus} with 0")).collect();
    becomes(|| node.resets(), expected.clone());
    let is_back = |device: &Value| device["state"] == "healthy";
    becomes(|| agent.status()["devices"].as_array().unwrap().iter().all(is_back), true);
    assert_eq!(node.resets(), expected);
}

/// Waits until NVML has read a change that is made now. Use it before asserting that nothing happened.
#[track_caller]
fn read_again(node: &Node, agent: &Agent) {
    let series = "chipmedic_device_compute_processes{device=\"gpu7\"}";
    let next = eventually(|| agent.metric(series).ok_or("a count of processes".into())) + 1.0;
    node.sim(&format!("busy gpu7 {next}"));
    becomes(|| agent.metric(series), Some(next));
}

/// The settings of persistence mode and the resets that the hardware saw, in their order.
fn hardware_story(node: &Node) -> Vec<String> {
    let word = |line: &str| {
        let entry: Value = serde_json::from_str(line).unwrap();
        match entry["event"].as_str()? {
            "persistence_set" => Some(if entry["on"] == true { "on" } else { "off" }.to_owned()),
            event => event.starts_with("reset").then(|| event.to_owned()),
        }
    };
    node.sim("log").lines().filter_map(word).collect()
}
