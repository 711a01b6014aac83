//! All nodes, as an operator reads them: only what says how their agents are.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{api::core::v1::NodeCondition, apimachinery::pkg::apis::meta::v1::ListMeta};
use kube::{
    Client,
    api::{GetParams, ListParams},
    core::Request,
};
use serde::{Deserialize, de::IgnoredAny};

use crate::{
    AUTHOR, Error, dated,
    error::within,
    names::SUMMARY,
    node::{self, conditions::HEARTBEAT},
};

const PAGE: u32 = 500;
/// The API server's own limit for a request.
const PAGE_WITHIN: Duration = Duration::from_secs(60);
/// Leaves time for a restart, and for a write that is tried again.
const SILENT_AFTER: Duration = HEARTBEAT.saturating_add(Duration::from_secs(120));

#[derive(Deserialize)]
struct Page {
    metadata: ListMeta,
    items: Vec<Listed>,
}

#[derive(Deserialize)]
pub struct Listed {
    metadata: Metadata,
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    managed_fields: Vec<Writer>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Writer {
    manager: String,
    subresource: String,
    time: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    capacity: BTreeMap<String, IgnoredAny>,
    conditions: Vec<NodeCondition>,
}

/// Why what an agent last wrote may no longer be true.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Silence {
    NoHeartbeat,
    /// Kubernetes has lost the kubelet, and the agent has not written since.
    NodeUnreachable,
}

/// Shows each node with the API server's time. Only one page is in memory at once.
pub async fn visit(
    client: &Client,
    selector: Option<&str>,
    mut see: impl FnMut(&Listed, Timestamp),
) -> Result<(), Error> {
    let mut params = ListParams::default().limit(PAGE);
    params.label_selector = selector.map(str::to_owned);
    loop {
        let request = Request::new(node::URL).list(&params);
        let (page, now): (Page, _) = within(PAGE_WITHIN, dated::read(client, request)).await?;
        page.items.iter().for_each(|node| see(node, now));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
}

pub async fn read(client: &Client, node: &str) -> Result<Listed, Error> {
    let request = Request::new(node::URL).get(node, &GetParams::default());
    Ok(within(PAGE_WITHIN, dated::read(client, request)).await?.0)
}

fn says_lost(condition: &NodeCondition) -> bool {
    condition.type_ == "Ready" && condition.reason.as_deref() == Some("NodeStatusUnknown")
}

impl Listed {
    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    pub fn summary(&self) -> Option<&str> {
        self.metadata.annotations.get(SUMMARY).map(String::as_str)
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.metadata.labels.get(key).map(String::as_str)
    }

    pub fn labels(&self) -> &BTreeMap<String, String> {
        &self.metadata.labels
    }

    pub fn resources(&self) -> impl Iterator<Item = &str> {
        self.status.capacity.keys().map(String::as_str)
    }

    /// The last heartbeat of these conditions. It is by the node's clock, which may be wrong, so the API
    /// server's own record of the write comes first.
    pub fn last_heard(&self, kinds: &[&str]) -> Option<Timestamp> {
        let ours = self.status.conditions.iter().filter(|it| kinds.contains(&it.type_.as_str()));
        let claimed = ours.filter_map(|it| Some(it.last_heartbeat_time.as_ref()?.0)).max()?;
        let mut writers = self.metadata.managed_fields.iter();
        let recorded = writers.find(|it| it.manager == AUTHOR && it.subresource == "status");
        Some(recorded.and_then(|it| it.time).unwrap_or(claimed))
    }

    /// Whether Kubernetes has lost the kubelet.
    pub fn is_lost(&self) -> bool {
        self.status.conditions.iter().any(says_lost)
    }

    pub fn silence(&self, heard: Option<Timestamp>, now: Timestamp) -> Option<Silence> {
        let is_lost = |it: &NodeCondition| {
            says_lost(it) && it.last_transition_time.as_ref().map(|time| time.0) >= heard
        };
        if self.status.conditions.iter().any(is_lost) {
            return Some(Silence::NodeUnreachable);
        }
        let is_fresh = heard.is_some_and(|heard| now.duration_since(heard).unsigned_abs() < SILENT_AFTER);
        (!is_fresh).then_some(Silence::NoHeartbeat)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn at(minute: u32) -> String {
        format!("2030-01-01T00:{minute:02}:00Z")
    }

    fn silence(heartbeat: u32, written: u32, ready: Value, now: u32) -> Option<Silence> {
        let writers = json!([
            {"manager": "kubelet", "subresource": "status", "time": at(now)},
            {"manager": AUTHOR, "subresource": "status", "time": at(written)},
        ]);
        let ours = json!({"type": "Ours", "status": "False", "lastHeartbeatTime": at(heartbeat)});
        let node = json!({"metadata": {"managedFields": writers}, "status": {"conditions": [ready, ours]}});
        let node: Listed = serde_json::from_value(node).unwrap();
        node.silence(node.last_heard(&["Ours"]), at(now).parse().unwrap())
    }

    #[test]
    fn an_agent_is_silent_after_a_missed_heartbeat_whatever_its_clock_says() {
        let ready = || json!({"type": "Ready", "status": "True", "lastHeartbeatTime": at(17)});
        assert_eq!(silence(10, 10, ready(), 16), None);
        assert_eq!(silence(10, 10, ready(), 17), Some(Silence::NoHeartbeat));
        assert_eq!(silence(0, 10, ready(), 16), None);
        assert_eq!(silence(20, 10, ready(), 17), Some(Silence::NoHeartbeat));
    }

    #[test]
    fn a_node_that_kubernetes_has_lost_is_silent_until_its_agent_writes_again() {
        let lost = || json!({"type": "Ready", "status": "Unknown", "reason": "NodeStatusUnknown", "lastTransitionTime": at(11)});
        assert_eq!(silence(10, 10, lost(), 12), Some(Silence::NodeUnreachable));
        assert_eq!(silence(12, 12, lost(), 13), None);
    }
}
