use std::{
    fs::{self, File},
    io::{Read, Write},
    net::TcpStream,
    path::PathBuf,
    process::{Child, Command, ExitStatus, Output},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::{Node, becomes, chipmedic, eventually};

/// A running agent. Dropping it is `kill -9`.
pub struct Agent {
    process: Child,
    sim: PathBuf,
    log: PathBuf,
}

impl Agent {
    pub fn spawn(command: &mut Command, node: &Node) -> Self {
        let log = node.path("agent.log");
        let stderr = File::options().create(true).append(true).open(&log).unwrap();
        let process = command.env("CHIPMEDIC_SIM", node.dir()).stderr(stderr).spawn().unwrap();
        Self { process, sim: node.dir(), log }
    }

    /// Of this agent and the earlier ones on its node.
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    pub fn command(&self, arguments: &[&str]) -> Output {
        chipmedic().arg("--sim").arg(&self.sim).args(arguments).output().unwrap()
    }

    /// Waits until the agent answers.
    #[track_caller]
    pub fn ask(&self, arguments: &[&str]) -> String {
        eventually(|| match self.command(arguments) {
            output if output.status.success() => Ok(String::from_utf8(output.stdout).unwrap()),
            output => Err(String::from_utf8_lossy(&output.stderr).into_owned()),
        })
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        serde_json::from_str(&self.ask(&["status", "--json"])).unwrap()
    }

    pub fn device(&self, name: &str) -> Value {
        let status = self.status();
        list(&status["devices"]).iter().find(|device| device["name"] == name).cloned().unwrap_or_default()
    }

    /// The devices that have faults, as `gpu3 faulty xid:79/reboot`.
    pub fn faults(&self) -> Vec<String> {
        let line = |device: &Value| {
            let faults = list(&device["faults"])
                .iter()
                .map(|f| format!(" {}/{}", text(&f["code"]), text(&f["level"])));
            format!("{} {}{}", text(&device["name"]), text(&device["state"]), faults.collect::<String>())
        };
        list(&self.status()["devices"])
            .iter()
            .filter(|device| !list(&device["faults"]).is_empty())
            .map(line)
            .collect()
    }

    #[track_caller]
    pub fn wait_for_faults(&self, expected: &[&str]) {
        becomes(|| self.faults(), expected);
    }

    #[track_caller]
    pub fn wait_until_waiting(&self, device: &str, reason_has: &str) {
        eventually(|| match text(&self.device(device)["waiting_on"]) {
            reason if reason.contains(reason_has) => Ok(()),
            other => Err(format!("{device} waits on {other:?}, not on {reason_has:?}")),
        });
    }

    /// Waits until these are the kinds of all the events of recoveries, but for their self-tests.
    #[track_caller]
    pub fn wait_for_steps(&self, expected: &[&str]) {
        let is_step = |event: &Value| !event["group"].is_null() && !text(&event["event"]).starts_with("test");
        let steps = || self.events().into_iter().filter(is_step);
        becomes(|| steps().map(|event| text(&event["event"]).to_owned()).collect::<Vec<_>>(), expected);
    }

    /// Why the source is blind, if it is.
    pub fn blindness(&self, source: &str) -> Option<String> {
        let status = self.status();
        let source =
            list(&status["sources"]).iter().find(|each| each["name"] == source).expect("no such source");
        (source["state"] == "blind").then(|| text(&source["reason"]).to_owned())
    }

    #[track_caller]
    pub fn wait_until_blind(&self, source: &str, reason_has: &str) {
        eventually(|| match self.blindness(source) {
            Some(reason) if reason.contains(reason_has) => Ok(()),
            other => Err(format!("{source} is {other:?}, not blind for {reason_has:?}")),
        });
    }

    #[track_caller]
    pub fn wait_until_seeing(&self) {
        eventually(|| {
            let sources = self.status()["sources"].clone();
            list(&sources)
                .iter()
                .all(|source| source["state"] == "ok")
                .then_some(())
                .ok_or(sources.to_string())
        });
    }

    pub fn events(&self) -> Vec<Value> {
        self.ask(&["events", "--json"]).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn incidents(&self, arguments: &[&str]) -> Vec<Value> {
        let lines = self.ask(&[&["incidents", "--json"], arguments].concat());
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// As `1 gpu3 xid:79 rebooted`.
    pub fn incident_briefs(&self) -> Vec<String> {
        let brief = |it: &Value| {
            format!("{} {}", it["id"], ["device", "code", "outcome"].map(|key| text(&it[key])).join(" "))
        };
        self.incidents(&[]).iter().map(brief).collect()
    }

    /// The workloads of the newest incident of a device. Null if it has none.
    pub fn workloads(&self, device: &str) -> Value {
        self.incidents(&[]).into_iter().rfind(|it| it["device"] == device).unwrap_or_default()["workloads"]
            .take()
    }

    /// The history of faults, as `raised gpu3 xid:79` and `ended gpu3 xid:79 reboot`.
    pub fn history(&self) -> Vec<String> {
        let line =
            |event: &Value| ["event", "device", "code", "ended_by"].map(|key| text(&event[key])).join(" ");
        self.events()
            .iter()
            .filter(|event| !event["code"].is_null())
            .map(|event| line(event).trim().to_owned())
            .collect()
    }

    /// The status and the body.
    pub fn get(&self, path: &str) -> (u16, String) {
        let mut stream = TcpStream::connect(text(&self.status()["listen"])).unwrap();
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.to_owned())
    }

    /// The value of a series, named with its labels as `/metrics` prints them.
    pub fn metric(&self, series: &str) -> Option<f64> {
        self.get("/metrics")
            .1
            .lines()
            .find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn probes(&self) -> Vec<Pid> {
        let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.pid()));
        children.unwrap().split_whitespace().map(|pid| Pid::from_raw(pid.parse().unwrap()).unwrap()).collect()
    }

    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        eventually(|| self.process.try_wait().unwrap().ok_or("the agent's exit".into()))
    }

    pub fn terminate(mut self) -> ExitStatus {
        kill_process(Pid::from_child(&self.process), Signal::TERM).unwrap();
        self.process.wait().unwrap()
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        if std::thread::panicking() {
            eprintln!("The agent's log:\n{}", self.log());
        }
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
