//! Pauses between attempts, and logs a failure that lasts only once.

use std::{
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use crate::{Error, error::within};

pub(crate) const DEADLINE: Duration = Duration::from_secs(10);
/// For all the requests of one [`Retry::attempt`].
pub const REQUEST_WITHIN: Duration = Duration::from_secs(15);

/// Up to a quarter is taken off at random, so that a fleet does not come to its API server in step.
pub(crate) fn spread(time: Duration) -> Duration {
    let [random, ..] = RandomState::new().hash_one(()).to_le_bytes();
    time - time * u32::from(random) / 1024
}

/// Pauses that double up to a limit.
#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    next: Duration,
}

impl Backoff {
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, next: first }
    }

    pub fn pause(&mut self) -> Duration {
        let pause = self.next;
        self.next = (pause * 2).min(self.longest);
        spread(pause)
    }

    pub fn reset(&mut self) {
        self.next = self.first;
    }
}

/// Logs a failure once while it lasts, and then its end.
#[derive(Default)]
pub(crate) struct FailureLog(Option<String>);

impl FailureLog {
    pub fn report(&mut self, text: String) {
        if self.0.as_ref() != Some(&text) {
            tracing::warn!("{text}; will keep trying");
            self.0 = Some(text);
        }
    }

    pub fn end(&mut self, text: &str) {
        if self.0.take().is_some() {
            tracing::info!("{text}");
        }
    }
}

/// Paces an output's attempts, and logs once that they fail and once that they work again.
pub struct Retry {
    /// A verb phrase that fits after "cannot".
    what: &'static str,
    backoff: Backoff,
    failures: FailureLog,
}

impl Retry {
    pub fn new(what: &'static str) -> Self {
        let backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(10));
        Self { what, backoff, failures: FailureLog::default() }
    }

    /// Gives None if the work failed, and then only after the pause before the next attempt.
    pub async fn attempt<T>(&mut self, work: impl Future<Output = kube::Result<T>>) -> Option<T> {
        let outcome = within(REQUEST_WITHIN, work).await;
        match &outcome {
            Ok(_) => self.succeeded(),
            Err(error) => tokio::time::sleep(self.failed(error)).await,
        }
        outcome.ok()
    }

    pub fn succeeded(&mut self) {
        self.backoff.reset();
        self.failures.end(&format!("can {} again", self.what));
    }

    /// Gives the pause before the next attempt. A conflict with another writer is not logged.
    pub fn failed(&mut self, error: &Error) -> Duration {
        if error.status() != Some(409) {
            self.failures.report(format!("cannot {}: {error}", self.what));
        }
        self.backoff.pause()
    }
}
