//! `report`, and the evidence that is saved for it.

mod boards;
mod evidence;

use std::{collections::BTreeMap, fs::File, io::Read, os::unix::fs::PermissionsExt, path::Path};

use serde_json::Value;

use crate::support::{Agent, Node, becomes};

fn gpus() -> Node {
    Node::new("--node h100 --speed 20 --no-dcgm")
}

fn report(agent: &Agent, name: &str) -> Value {
    serde_json::from_str(&agent.ask(&["report", name, "--json"])).unwrap()
}

/// Waits until the boards are on disk, with this text among them.
#[track_caller]
pub fn wait_for_boards(node: &Node, text: &str) {
    let boards = || std::fs::read_to_string(node.state_dir().join("evidence/boards.json"));
    becomes(|| boards().is_ok_and(|it| it.contains(text)), true);
}

/// Waits until the board's last incident has a capture of that moment, and returns the incident.
#[track_caller]
pub fn captured(agent: &Agent, name: &str, moment: &str) -> Value {
    let last = || report(agent, name)["incidents"].as_array().unwrap().last().cloned().unwrap_or_default();
    becomes(
        || last()["captures"].as_array().is_some_and(|it| it.iter().any(|it| it["moment"] == moment)),
        true,
    );
    last()
}

fn codes(report: &Value) -> Vec<&str> {
    report["incidents"].as_array().unwrap().iter().map(|it| it["code"].as_str().unwrap()).collect()
}

pub fn bundle(node: &Node, agent: &Agent, name: &str) -> BTreeMap<String, Vec<u8>> {
    let path = node.path("bundle.tar.gz");
    let _ = std::fs::remove_file(&path);
    agent.ask(&["report", name, "--bundle", path.to_str().unwrap()]);
    unpack(&path)
}

/// The bundle's files, by their names within its one folder.
pub fn unpack(path: &Path) -> BTreeMap<String, Vec<u8>> {
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(File::open(path).unwrap()));
    let entries = archive.entries().unwrap().map(Result::unwrap).map(|mut entry| {
        let mut bytes = Vec::new();
        entry.read_to_end(&mut bytes).unwrap();
        (entry.path().unwrap().strip_prefix("chipmedic-report").unwrap().display().to_string(), bytes)
    });
    entries.collect()
}
