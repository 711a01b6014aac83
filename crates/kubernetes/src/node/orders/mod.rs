//! An operator's orders to a node's agent, and the answers, as annotations of that node.
//!
//! Each order has two keys of its own, so none overwrites another. They go through these states:
//!
//! | `order-ID` | `answer-ID` | Written by |
//! |---|---|---|
//! | The order | | The operator |
//! | The order | Taken | The agent, and only if the node is as it has just read it |
//! | | The outcome | The agent |
//!
//! So an order that is removed while it has no answer is never carried out. All times are the API server's.

mod inbox;
mod sender;

use std::{collections::BTreeMap, time::Duration};

use chipmedic_core::EventId;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::{
    Client,
    api::GetParams,
    core::{PartialObjectMeta, Request},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::{
    inbox::{Executor, Timing, serve},
    sender::{Fate, OrderSender},
};
use crate::{
    Error, annotation, dated,
    error::within,
    names::{ANSWER_PREFIX, ORDER_PREFIX},
    retry::DEADLINE,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verb {
    Isolate,
    Release,
}

/// An agent refuses one with a field that it does not know, which may have been a proviso.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OperatorOrder {
    pub verb: Verb,
    pub device: String,
    pub reason: String,
    given: Timestamp,
    valid_seconds: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// With the events that it caused.
    Done(Vec<Value>),
    /// The order was wrong.
    Refused(String),
    Failed(String),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Answer {
    /// What it causes comes after this in the agent's history.
    Taken {
        after: EventId,
    },
    Closed {
        time: Timestamp,
        outcome: Outcome,
    },
}

impl OperatorOrder {
    fn age(&self, now: Timestamp) -> Duration {
        now.duration_since(self.given).try_into().unwrap_or_default()
    }

    fn has_expired(&self, now: Timestamp) -> bool {
        now.duration_since(self.given).unsigned_abs().as_secs() > self.valid_seconds
    }
}

/// A node's annotations at one instant.
struct Reading {
    annotations: BTreeMap<String, String>,
    version: Option<String>,
    now: Timestamp,
}

impl Reading {
    async fn of(client: &Client, node: &str) -> Result<Self, Error> {
        let request = Request::new(super::URL).get_metadata(node, &GetParams::default());
        let (node, now): (PartialObjectMeta<Node>, _) =
            within(DEADLINE, dated::read(client, request)).await?;
        let (annotations, version) = (node.metadata.annotations, node.metadata.resource_version);
        Ok(Self { annotations: annotations.unwrap_or_default(), version, now })
    }
}

fn order_key(id: &str) -> String {
    format!("{ORDER_PREFIX}{id}")
}

fn answer_key(id: &str) -> String {
    format!("{ANSWER_PREFIX}{id}")
}

fn answer_in(annotations: &BTreeMap<String, String>, id: &str) -> Option<Result<Answer, String>> {
    annotations.get(&answer_key(id)).map(|text| annotation::parse(text))
}

fn encoded(value: &impl Serialize) -> Result<String, Error> {
    serde_json::to_string(value).map_err(|cause| Error::Api(cause.to_string()))
}

#[cfg(test)]
mod tests {
    use chipmedic_fuzz as fuzz;

    use super::*;

    const ISOLATE: &str = r#"{"verb": "isolate", "device": "gpu0", "reason": "smoke",
        "given": "2026-01-01T00:00:00Z", "valid_seconds": 60}"#;

    #[test]
    fn fuzz_an_order_that_is_understood_is_plain_and_has_an_age_at_any_time() {
        assert!(annotation::parse::<OperatorOrder>(ISOLATE).unwrap().has_expired(Timestamp::MIN));
        fuzz::text_mutations(&[ISOLATE], |text| {
            let Ok(order) = annotation::parse::<OperatorOrder>(text) else { return };
            fuzz::assert_plain(&format!("{}{}", order.device, order.reason));
            assert!(!order.has_expired(order.given));
            assert!(order.age(Timestamp::MIN) < order.age(Timestamp::MAX));
            let again: OperatorOrder = annotation::parse(&encoded(&order).unwrap()).unwrap();
            assert_eq!((again.verb, again.device, again.given), (order.verb, order.device, order.given));
        });
    }
}
