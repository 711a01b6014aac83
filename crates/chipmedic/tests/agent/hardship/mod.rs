//! What is around the agent fails: its disk, its clock, and those that it talks to.

mod clock;
mod damage;
mod disk;
mod silence;

use std::process::Command;

use crate::{
    ascend::kubelet::Kubelet,
    support::{Agent, Connector, Node, becomes},
};

fn gpus() -> Node {
    Node::new("--node h100 --speed 5 --no-dcgm")
}

/// It needs neither a kubelet nor a hook to reset.
fn recover(node: &Node, config: &str) -> Command {
    let mut command = Kubelet::run_command_for(node, "recover", config);
    command.arg("--unfenced");
    command
}

fn to_connector(node: &Node) -> String {
    format!("[nvsentinel]\nsocket = {:?}\nstrategy = 'STORE_ONLY'\n", Connector::socket(node))
}

/// Starts the agent under `shim.c`, which the files `clock-offset` and `disk-is-full` steer.
fn shimmed(node: &Node, mut command: Command) -> Agent {
    let library = node.path("shim.so");
    if !library.exists() {
        let mut compiler = Command::new("cc");
        compiler.args(["-shared", "-fPIC", "-o"]).arg(&library);
        assert!(compiler.arg(node.write("shim.c", include_str!("shim.c"))).status().unwrap().success());
    }
    Agent::spawn(command.env("LD_PRELOAD", library).env("SHIM", node.path("")), node)
}

#[track_caller]
fn wait_for_log(agent: &Agent, words: &str) {
    becomes(|| agent.log().contains(words), true);
}

#[track_caller]
fn wait_for(agent: &Agent, device: &str, field: &str, value: &str) {
    becomes(|| agent.device(device)[field].clone(), value);
}
