//! Orders and answers as both ends write and read them.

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
    Reset,
    Pause {
        seconds: u64,
    },
    Resume,
    /// The order's `device` has the names, with spaces between.
    Test {
        seconds: Option<u64>,
        unfenced: bool,
    },
}

/// An agent refuses an order with a field that it does not know, since that may restrict the order.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OperatorOrder {
    pub verb: Verb,
    /// Empty in an order for the whole node.
    pub device: String,
    pub reason: String,
    pub(super) given: Timestamp,
    pub(super) valid_seconds: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// Holds the events that the order caused.
    Done(Vec<Value>),
    /// The order was wrong.
    Refused(String),
    Failed(String),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Answer {
    /// The order's events come after this id in the agent's history.
    Taken {
        after: EventId,
    },
    Closed {
        time: Timestamp,
        outcome: Outcome,
    },
}

impl OperatorOrder {
    /// How long its sender waits for the answer.
    pub fn patience(&self) -> Duration {
        Duration::from_secs(self.valid_seconds)
    }

    pub(super) fn age(&self, now: Timestamp) -> Duration {
        now.duration_since(self.given).try_into().unwrap_or_default()
    }

    pub(super) fn has_expired(&self, now: Timestamp) -> bool {
        now.duration_since(self.given).unsigned_abs().as_secs() > self.valid_seconds
    }
}

/// A node's annotations at one instant.
pub(super) struct Reading {
    pub(super) annotations: BTreeMap<String, String>,
    pub(super) version: Option<String>,
    pub(super) now: Timestamp,
}

impl Reading {
    pub(super) async fn of(client: &Client, node: &str) -> Result<Self, Error> {
        let request = Request::new(crate::node::URL).get_metadata(node, &GetParams::default());
        let (node, now): (PartialObjectMeta<Node>, _) =
            within(DEADLINE, dated::read(client, request)).await?;
        let (annotations, version) = (node.metadata.annotations, node.metadata.resource_version);
        Ok(Self { annotations: annotations.unwrap_or_default(), version, now })
    }
}

pub(super) fn order_key(id: &str) -> String {
    format!("{ORDER_PREFIX}{id}")
}

pub(super) fn answer_key(id: &str) -> String {
    format!("{ANSWER_PREFIX}{id}")
}

pub(super) fn answer_in(annotations: &BTreeMap<String, String>, id: &str) -> Option<Result<Answer, String>> {
    annotations.get(&answer_key(id)).map(|text| annotation::parse(text))
}

pub(super) fn encoded(value: &impl Serialize) -> Result<String, Error> {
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
