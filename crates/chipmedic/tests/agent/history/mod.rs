//! `fleet --since` and `fleet --html`, on saved files.

mod browser;
mod figures;
mod files;
mod page;
mod trace;

use std::{fs, path::PathBuf, process::Output, sync::LazyLock};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Node, chipmedic};

/// Day 0 of every made-up history.
const START: &str = "2024-03-01T00:00:00Z";

/// What a real agent says of a healthy node with 8 GPUs and 4 switches.
static HEALTHY: LazyLock<Value> = LazyLock::new(|| Node::h100().watched().status());

fn day(days: f64) -> Timestamp {
    START.parse::<Timestamp>().unwrap() + SignedDuration::from_secs_f64(days * 86_400.0)
}

fn board(node: &str, device: &str) -> String {
    format!("GPU-{node}-{device}")
}

fn status(node: &str, history_since: f64) -> Value {
    let mut status = HEALTHY.clone();
    (status["node"], status["history_since"]) = (json!(node), json!(day(history_since)));
    for device in status["devices"].as_array_mut().unwrap() {
        device["id"] = json!(board(node, device["name"].as_str().unwrap()));
    }
    status
}

/// A fault that kept one GPU out between two days. It is open if it ends after `saved`.
fn fault(node: &str, device: &str, code: &str, [from, until]: [f64; 2], saved: f64) -> Value {
    let (id, ended) = (board(node, device), (until <= saved).then(|| day(until)));
    json!({
        "id": 1, "node": node, "kind": "fault", "device": device, "device_id": id, "board": id, "code": code,
        "level": "reset", "message": "", "meaning": "", "count": 1, "began": day(from), "ended": ended,
        "as_of": day(saved), "outcome": if ended.is_some() { "reset" } else { "open" },
        "out_of_service_seconds": day(until.min(saved)).duration_since(day(from)).as_secs(),
        "faults": [], "workloads": [], "actions": [],
        "outages": [{"device": device, "device_id": id, "from": day(from), "until": ended}],
    })
}

fn with(mut record: Value, changes: Value) -> Value {
    record.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    record
}

fn lines(records: &[Value]) -> String {
    records.iter().map(|it| format!("{it}\n")).collect()
}

/// A folder in which `fleet` runs.
struct Folder(TempDir);

impl Folder {
    fn with(records: &[Value]) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.write("saved.json", lines(records));
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    fn fleet(&self, since: f64, words: &str) -> Output {
        let mut command = chipmedic();
        command.current_dir(&self.0).args(["fleet", "--since", &day(since).to_string()]);
        command.args(words.split(' ')).output().unwrap()
    }

    #[track_caller]
    fn text(&self, since: f64, words: &str) -> String {
        let output = self.fleet(since, words);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    fn json(&self, since: f64, words: &str) -> Value {
        serde_json::from_str(&self.text(since, &format!("--json {words}"))).unwrap()
    }

    #[track_caller]
    fn refusal(&self, since: f64, words: &str) -> String {
        let output = self.fleet(since, words);
        assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    }
}

/// These fields of each element, as one line each.
fn rows(list: &Value, fields: &[&str]) -> Vec<String> {
    let row =
        |it: &Value| fields.iter().map(|field| it[field].to_string().replace('"', "")).collect::<Vec<_>>();
    list.as_array().unwrap().iter().map(|it| row(it).join(" ")).collect()
}
