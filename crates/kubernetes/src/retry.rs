//! Pacing an output's attempts.

use std::time::Duration;

use crate::{Backoff, Error, error::Trouble};

pub(crate) const DEADLINE: Duration = Duration::from_secs(10);

pub(crate) struct Retry {
    /// Fits after "cannot".
    what: &'static str,
    backoff: Backoff,
    trouble: Trouble,
}

impl Retry {
    pub fn new(what: &'static str) -> Self {
        let backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(15));
        Self { what, backoff, trouble: Trouble::default() }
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
