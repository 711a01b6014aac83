//! Pacing an output's attempts.

use std::time::Duration;

use crate::{
    Backoff, Error,
    error::{Trouble, within},
};

pub(crate) const DEADLINE: Duration = Duration::from_secs(10);
/// For all the requests of one [`Retry::attempt`].
pub const REQUEST_WITHIN: Duration = Duration::from_secs(15);

/// Paces an output's attempts, and logs once that they fail and once that they work again.
pub struct Retry {
    /// Fits after "cannot".
    what: &'static str,
    backoff: Backoff,
    trouble: Trouble,
}

impl Retry {
    pub fn new(what: &'static str) -> Self {
        let backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(10));
        Self { what, backoff, trouble: Trouble::default() }
    }

    /// Gives None if the work failed, and then only after the pause before the next attempt.
    pub async fn attempt<T>(&mut self, work: impl Future<Output = kube::Result<T>>) -> Option<T> {
        let outcome = within(REQUEST_WITHIN, async { Ok(work.await?) }).await;
        match &outcome {
            Ok(_) => self.succeeded(),
            Err(error) => tokio::time::sleep(self.failed(error)).await,
        }
        outcome.ok()
    }

    pub fn succeeded(&mut self) {
        self.backoff.reset();
        self.trouble.end(&format!("can {} again", self.what));
    }

    /// Gives the pause before the next attempt. That someone else wrote first is no trouble.
    pub fn failed(&mut self, error: &Error) -> Duration {
        if error.status() != Some(409) {
            self.trouble.report(format!("cannot {}: {error}", self.what));
        }
        self.backoff.pause()
    }
}
