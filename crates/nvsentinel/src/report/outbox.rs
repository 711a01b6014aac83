//! What the connector has been told. This is stored as JSON, so fields may only be added.

use std::collections::BTreeSet;

use chipmedic_core::{EventId, FaultId};
use serde::{Deserialize, Serialize};

use super::{
    alert::{Alert, Envelope, Topic},
    plan::Notice,
};
use crate::wire::Action;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Outbox {
    /// Faults that ended up to here have been dealt with. None until the first read of the history.
    pub(super) cursor: Option<EventId>,
    pub(super) sent: Vec<Sent>,
    /// The checks for which this run has sent a healthy event. Every run sends one: it is what uncordons a
    /// node after a reboot.
    #[serde(skip)]
    pub(super) declared_healthy: BTreeSet<Envelope>,
}

/// A fault that the connector may hold.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Sent {
    pub envelope: Envelope,
    pub code: String,
    pub action: Action,
    pub faults: Vec<FaultId>,
    pub receipt: Receipt,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Receipt {
    /// The request was sent, and may have arrived.
    Unknown,
    EarlierRun,
    #[serde(rename(serialize = "earlier_run"), skip_deserializing)]
    ThisRun,
}

impl Sent {
    pub fn is(&self, alert: &Alert) -> bool {
        self.envelope.topic == alert.envelope.topic && self.code == alert.code
    }
}

impl Outbox {
    /// The faults that the connector has accepted.
    pub(super) fn delivered(&self) -> impl Iterator<Item = &Sent> {
        self.sent.iter().filter(|sent| sent.receipt != Receipt::Unknown)
    }

    pub(super) fn on(&self, topic: &Topic) -> impl Iterator<Item = &Sent> {
        self.sent.iter().filter(move |sent| sent.envelope.topic == *topic)
    }

    /// A fault that returns under a code that still stands needs no event, and was not missed either.
    pub(super) fn adopt(&mut self, alerts: &[Alert]) {
        for sent in &mut self.sent {
            if let Some(alert) = alerts.iter().find(|alert| sent.is(alert)) {
                sent.faults.clone_from(&alert.faults);
            }
        }
    }

    /// Called before a request leaves, so that a fault is cleared even if we never learn that it arrived.
    pub(super) fn intend(&mut self, notices: &[Notice]) {
        for notice in notices {
            if let Notice::Fault(alert) = notice {
                self.record(alert, Receipt::Unknown);
            }
        }
    }

    pub(super) fn confirm(&mut self, notices: &[Notice]) {
        for notice in notices {
            match notice {
                Notice::Fault(alert) => self.record(alert, Receipt::ThisRun),
                Notice::Healthy { envelope, code } => {
                    self.sent.retain(|sent| {
                        sent.envelope != *envelope || code.as_ref().is_some_and(|code| *code != sent.code)
                    });
                    self.declared_healthy.extend(code.is_none().then(|| envelope.clone()));
                }
                Notice::Past { .. } => {}
            }
        }
    }

    fn record(&mut self, alert: &Alert, receipt: Receipt) {
        let same = |sent: &&mut Sent| {
            sent.envelope == alert.envelope && sent.code == alert.code && sent.action == alert.action
        };
        match self.sent.iter_mut().find(same) {
            Some(sent) => sent.receipt = sent.receipt.max(receipt),
            None => self.sent.push(Sent {
                envelope: alert.envelope.clone(),
                code: alert.code.clone(),
                action: alert.action,
                faults: alert.faults.clone(),
                receipt,
            }),
        }
    }
}
