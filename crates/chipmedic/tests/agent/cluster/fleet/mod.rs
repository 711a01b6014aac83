//! `fleet` and remote orders, as an operator with few rights uses them.

mod gateway;
mod orders;
mod overview;
mod questions;

use std::{
    fs,
    os::unix::fs::symlink,
    process::{Command, Output},
};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::testbed::Cluster;
use crate::support::{BINARY, chipmedic, eventually};

/// A home folder with a kubeconfig and the plugin. The current context may only read nodes, and the
/// context `admin` may also patch them.
struct Operator {
    home: TempDir,
}

impl Operator {
    fn of(cluster: &Cluster) -> Self {
        let mut config = cluster.json("config view --raw --flatten --minify");
        let (mut users, mut contexts) = (Vec::new(), Vec::new());
        for (name, verbs) in [("reader", "get,list,watch"), ("admin", "get,list,watch,patch")] {
            cluster.kubectl(&format!("create serviceaccount {name}"));
            cluster.kubectl(&format!("create clusterrole node-{name} --resource nodes --verb {verbs}"));
            cluster.kubectl(&format!(
                "create clusterrolebinding node-{name} --clusterrole node-{name} --serviceaccount default:{name}"
            ));
            let token = cluster.kubectl(&format!("create token {name}"));
            users.push(json!({"name": name, "user": {"token": token.trim()}}));
            contexts.push(json!({"name": name, "context": {"cluster": "testbed", "user": name}}));
        }
        cluster.kubectl("auth can-i patch nodes --as system:serviceaccount:default:admin");
        (config["users"], config["contexts"]) = (users.into(), contexts.into());
        config["current-context"] = "reader".into();

        let home = tempfile::tempdir().unwrap();
        fs::create_dir(home.path().join(".kube")).unwrap();
        fs::write(home.path().join(".kube/config"), config.to_string()).unwrap();
        symlink(BINARY, home.path().join("kubectl-chipmedic")).unwrap();
        symlink(cluster.command().get_program(), home.path().join("kubectl")).unwrap();
        Self { home }
    }

    /// `kubectl chipmedic` with these words.
    fn command(&self, words: &str) -> Command {
        let mut command = Command::new(self.home.path().join("kubectl"));
        command.env_clear().env("HOME", self.home.path()).env("PATH", self.home.path());
        command.arg("chipmedic").args(words.split(' '));
        command
    }

    fn run(&self, words: &str) -> (i32, String) {
        told(self.command(words).output().unwrap())
    }

    /// Waits until a line of what it prints has all of these.
    #[track_caller]
    fn wait_for_line(&self, words: &str, parts: &[&str]) -> String {
        eventually(|| match self.run(words) {
            (0, text) if text.lines().any(|line| parts.iter().all(|part| line.contains(part))) => Ok(text),
            (code, text) => Err(format!("{parts:?} in what ended with {code}:\n{text}")),
        })
    }

    #[track_caller]
    fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.wait_for_line(&format!("{words} --json"), &["schema"])).unwrap()
    }
}

/// The exit code, and all that was printed.
pub fn told(output: Output) -> (i32, String) {
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
pub fn assert_told((code, text): (i32, String), expected_code: i32, part: &str) {
    assert!(code == expected_code && text.contains(part), "it ended with {code}:\n{text}");
}

#[test]
fn wrong_usage_is_named_before_any_cluster_is_asked() {
    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join("empty"), "apiVersion: v1\nkind: Config").unwrap();
    fs::write(home.path().join("broken"), "users:\n- name: me\n  user: {token: secret, as-groups: 7 ]")
        .unwrap();
    for (words, expected) in [
        ("fleet", "name a cluster with --kubeconfig"),
        ("fleet --kubeconfig absent", "cannot use absent: No such file"),
        ("fleet --kubeconfig broken", "line 3"),
        ("fleet --kubeconfig empty --context prod", "it has no context \"prod\""),
        ("isolate gpu3 --context prod", "with --node NAME"),
        ("release gpu3 --node a/status", "a name has only"),
        ("release gpu3 --node a --timeout 2d", "from 1s to 10m"),
        ("reset gpu3 --context prod", "with --node NAME"),
        ("status --context prod", "say which node, with --node NAME"),
        ("events --namespace chipmedic", "--node <NAME>"),
        ("fleet --state broken", "possible values: healthy"),
        ("fleet --code 79", "--code"),
    ] {
        let mut command = chipmedic();
        command.current_dir(home.path()).env("HOME", home.path()).args(words.split(' '));
        let answer = told(command.output().unwrap());
        assert!(!answer.1.contains("secret"), "{}", answer.1);
        assert_told(answer, 2, expected);
    }
}
