//! Asks what Grafana would ask for the dashboard.

use serde_json::Value;

use super::prometheus::{Prometheus, list, words};
use crate::support::{becomes, eventually};

const DASHBOARD: &str = include_str!("../../../../../deploy/chart/files/dashboard.json");

fn dashboard() -> Value {
    serde_json::from_str(DASHBOARD).unwrap()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn query(target: &Value, nodes: &str) -> String {
    text(&target["expr"]).replace("$node", nodes).replace("$__range", "86400s")
}

fn series(prometheus: &Prometheus, target: &Value, nodes: &str) -> Vec<Value> {
    if target["instant"] == true {
        return prometheus.query(&query(target, nodes));
    }
    let now = jiff::Timestamp::now().as_second();
    let (start, end, query) = ((now - 10).to_string(), now.to_string(), query(target, nodes));
    let parameters = [("query", query.as_str()), ("start", &start), ("end", &end), ("step", "5")];
    list(&prometheus.get("query_range", &parameters).unwrap()["result"]).to_vec()
}

/// The labels that a panel's legend or columns name.
fn labels_shown<'a>(panel: &'a Value, target: &'a Value) -> Vec<&'a str> {
    let legend = target["legendFormat"].as_str().unwrap_or_default();
    let in_legend = legend.split("{{").filter_map(|part| Some(part.split_once("}}")?.0));
    let columns = panel["transformations"][0]["options"]["renameByName"].as_object().into_iter().flatten();
    in_legend.chain(columns.map(|(label, _)| label.as_str()).filter(|label| *label != "Value")).collect()
}

pub fn wait_for_data_in_every_panel(prometheus: &Prometheus) {
    let dashboard = dashboard();
    let all_nodes = text(&dashboard["templating"]["list"][1]["allValue"]);
    for panel in list(&dashboard["panels"]).iter().filter(|panel| panel["type"] != "row") {
        assert!(!list(&panel["targets"]).is_empty(), "{} asks nothing", panel["title"]);
        for target in list(&panel["targets"]) {
            eventually(|| {
                let found = series(prometheus, target, all_nodes);
                let has = |label: &&str| found.iter().any(|series| series["metric"][label].is_string());
                let is_filled = !found.is_empty() && labels_shown(panel, target).iter().all(has);
                is_filled.then_some(()).ok_or(format!("{} has only {found:?}", panel["title"]))
            });
        }
    }
}

/// What the drop-down list offers.
pub fn nodes(prometheus: &Prometheus) -> Value {
    let variable = dashboard()["templating"]["list"][1]["query"].take();
    let arguments = text(&variable).strip_prefix("label_values(").and_then(|rest| rest.strip_suffix(')'));
    let (selector, label) = arguments.unwrap().rsplit_once(", ").unwrap();
    prometheus.get(&format!("label/{label}/values"), &[("match[]", selector)]).unwrap()
}

/// Waits until the panel shows these rows for the nodes: the labels, and then the value.
#[track_caller]
pub fn wait_for_rows(prometheus: &Prometheus, title: &str, nodes: &str, expected: &[&str]) {
    let dashboard = dashboard();
    let panel = list(&dashboard["panels"]).iter().find(|panel| panel["title"] == title).unwrap();
    let target = &panel["targets"][0];
    let mut labels = labels_shown(panel, target);
    labels.sort_unstable();
    let row = |series: &Value| {
        format!("{} {}", words(&series["metric"], &labels), text(&series["value"][1])).trim().to_owned()
    };
    let rows = || {
        let mut rows: Vec<String> = series(prometheus, target, nodes).iter().map(row).collect();
        rows.sort();
        rows
    };
    becomes(rows, expected);
}
