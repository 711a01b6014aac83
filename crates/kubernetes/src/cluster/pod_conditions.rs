//! Sets a condition on each pod whose device has failed, for its Job's `podFailurePolicy`.
//!
//! The Job controller judges a failed pod only once, so nothing here waits, and a pod that has ended gets it too.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use chipmedic_agent::workloads::Strike;
use chipmedic_core::{Catalog, Code, EscalationKind, Fault, JobEffect, Mark, Report, Snapshot};
use futures_util::future::join_all;
use jiff::SignedDuration;
use kube::Client;
use tokio::{sync::watch, time::sleep};

use super::{recent_pods::Address, wording};
use crate::{
    Pods, Retry,
    pods::{self, Failure},
};

const ECHO_WITHIN: SignedDuration = SignedDuration::from_mins(1);

pub type Failed = BTreeMap<Address, Failure>;

/// Which faults fail a job through no fault of its own.
#[derive(Default)]
pub struct FailureRule {
    /// A retry that is never counted would repeat these for ever.
    job_may_cause: BTreeSet<Code>,
    kills_job: BTreeSet<Code>,
}

impl FailureRule {
    pub fn of(catalog: &Catalog) -> Self {
        let codes = |has: fn(&chipmedic_core::Grade) -> bool| {
            catalog.entries().filter(|(_, it)| has(it)).filter_map(|(key, _)| key.parse().ok()).collect()
        };
        Self { job_may_cause: codes(|it| it.job_may_cause), kills_job: codes(|it| it.kills_job) }
    }

    pub(super) fn failure(&self, strike: &Strike, snapshot: &Snapshot) -> Option<Failure> {
        // The driver follows such a fault with its request for a repair, which is no second failure.
        let is_its_echo = |other: &Fault| {
            self.job_may_cause.contains(&other.code)
                && (other.id != strike.fault.id && other.device == strike.fault.device)
                && other.level >= strike.fault.level
                && (SignedDuration::ZERO..ECHO_WITHIN).contains(&strike.time.duration_since(other.since))
        };
        if snapshot.faults().any(is_its_echo) {
            return None;
        }
        let fails = |it: &Report| {
            let code = &it.claim.code;
            // A rule on repeats and a person's order tell of no failure now.
            let is_news = it.escalation.is_none_or(|it| it.kind == EscalationKind::Lasting);
            (is_news && Mark::of(code).is_none() && !self.job_may_cause.contains(code))
                && (it.level.effects().job >= JobEffect::Restarts || self.kills_job.contains(code))
        };
        let failure = || Failure { time: strike.time, message: wording::summary(&strike.fault) };
        strike.fault.reports.iter().any(fails).then(failure)
    }
}

/// Ends when `failed` is closed.
pub async fn keep(client: Client, mut failed: watch::Receiver<Failed>, pods: watch::Receiver<Arc<Pods>>) {
    let (mut retry, mut written) =
        (Retry::new("set a condition on a pod whose device failed"), BTreeSet::new());
    loop {
        let (mut due, here) = (failed.borrow_and_update().clone(), pods.borrow().clone());
        written.retain(|pod| due.contains_key(pod));
        due.retain(|pod, _| {
            !written.contains(pod) && here.with_uid(&pod.1).is_some_and(|it| !it.has_failed_device)
        });
        let writes = due.iter().map(|((name, uid), it)| pods::tell_of_failure(&client, name, uid, it));
        let mut pause = None;
        for (pod, outcome) in due.keys().zip(join_all(writes).await) {
            match outcome {
                Err(error) if error.status() != Some(404) => {
                    _ = pause.get_or_insert_with(|| retry.failed(&error))
                }
                _ => _ = written.insert(pod.clone()),
            }
        }
        if pause.is_none() && !due.is_empty() {
            retry.succeeded();
        }
        tokio::select! {
            change = failed.changed() => if change.is_err() { return },
            () = sleep(pause.unwrap_or_default()), if pause.is_some() => {}
        }
    }
}
