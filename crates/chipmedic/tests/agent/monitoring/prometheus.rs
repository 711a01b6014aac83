//! A real Prometheus on loopback, with the chart's rules.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{Read, Write},
    net::TcpStream,
    process::{Child, Command},
};

use serde_json::Value;
use tempfile::TempDir;

use super::RULES;
use crate::support::eventually;

const PACE: &str = "global: {scrape_interval: 2s, evaluation_interval: 1s}";

pub struct Prometheus {
    process: Child,
    folder: TempDir,
}

impl Prometheus {
    /// The configuration finds the rules as `alerts.yaml`.
    pub fn start(config: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("alerts.yaml"), RULES).unwrap();
        fs::write(folder.path().join("prometheus.yml"), format!("{PACE}\n{config}")).unwrap();
        let process = Command::new("prometheus")
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"])
            .arg("--web.listen-address=127.0.0.1:0")
            .current_dir(&folder)
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .stderr(File::create(folder.path().join("log")).unwrap())
            .spawn()
            .expect("prometheus is on the PATH");
        let prometheus = Self { process, folder };
        eventually(|| prometheus.get("rules", &[]));
        prometheus
    }

    /// The `data` of the API's answer.
    pub fn get(&self, route: &str, parameters: &[(&str, &str)]) -> Result<Value, String> {
        let log = fs::read_to_string(self.folder.path().join("log")).unwrap();
        let address = log.split_once("\"Listening on\" address=").and_then(|(_, rest)| rest.split_once('\n'));
        let mut stream =
            TcpStream::connect(address.ok_or(&log)?.0).map_err(|cause| format!("{cause}: {log}"))?;

        let escaped = |text: &str| text.bytes().map(|byte| format!("%{byte:02x}")).collect::<String>();
        let query: Vec<_> =
            parameters.iter().map(|(key, value)| format!("{key}={}", escaped(value))).collect();
        stream
            .write_all(format!("GET /api/v1/{route}?{} HTTP/1.0\r\n\r\n", query.join("&")).as_bytes())
            .unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        match response.split_once("\r\n\r\n") {
            Some((head, body)) if head.starts_with("HTTP/1.0 200") => {
                Ok(serde_json::from_str::<Value>(body).unwrap()["data"].take())
            }
            _ => Err(response),
        }
    }

    pub fn query(&self, expression: &str) -> Vec<Value> {
        let answer = self.get("query", &[("query", expression)]);
        list(&answer.unwrap_or_else(|cause| panic!("{expression}: {cause}"))["result"]).to_vec()
    }

    /// Those that fire, and those that will if nothing changes.
    pub fn alerts(&self) -> Vec<Value> {
        list(&self.get("alerts", &[]).unwrap()["alerts"]).to_vec()
    }

    /// The same, as `ChipmedicDeviceUnread node-1 gpu3`.
    pub fn alert_names(&self) -> BTreeSet<String> {
        self.alerts().iter().map(|alert| words(&alert["labels"], &["alertname", "node", "device"])).collect()
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// The values of those of the labels that are there.
pub fn words(labels: &Value, names: &[&str]) -> String {
    names.iter().filter_map(|name| labels[name].as_str()).collect::<Vec<_>>().join(" ")
}

/// Empty for anything but an array.
pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
