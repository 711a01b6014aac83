//! A node without Kubernetes: hooks and reboots.

mod explanations;
mod hooks;
mod reboots;
pub mod slurm;
mod two_vendors;
mod workloads;

use std::fs;

use crate::support::{Agent, Node, becomes, chipmedic};

/// Both hooks note their facts, but for repeats, and fail while the file `refuse` exists.
pub fn hooks(node: &Node) -> String {
    let script = r#"test -e "$0/refuse" && { echo "not now" >&2; exit 3; }
        test "$CHIPMEDIC_REPEAT" && exit
        echo "$CHIPMEDIC_EVENT $CHIPMEDIC_DEVICE $CHIPMEDIC_CODE [$CHIPMEDIC_WITHDRAWN]" >>"$0/calls"
        env >"$0/facts""#;
    let command = format!("{:?}", ["/bin/sh", "-c", script, node.path("").to_str().unwrap()]);
    format!("[hooks]\nwithdraw = {command}\nreturn = {command}\n")
}

pub fn start(node: &Node, mode: &str, config: &str) -> Agent {
    let mut command = chipmedic();
    command.args(["run", "--listen", "127.0.0.1:0", "--mode", mode, "--config"]);
    command.arg(node.config(config)).env("NODE_NAME", "node-1");
    for variable in ["CHIPMEDIC_DEVICE_PLUGIN_DIR", "CHIPMEDIC_POD_RESOURCES_SOCKET"] {
        command.env(variable, node.path("no-kubelet"));
    }
    Agent::spawn(&mut command, node)
}

pub fn calls(node: &Node) -> Vec<String> {
    fs::read_to_string(node.path("calls")).unwrap_or_default().lines().map(str::to_owned).collect()
}

#[track_caller]
fn wait_for_calls(node: &Node, expected: &[&str]) {
    becomes(|| calls(node), expected);
}
