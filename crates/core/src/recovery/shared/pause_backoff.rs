//! The driver's clients that have stayed through a pause.

use std::{collections::BTreeSet, time::Duration};

use crate::Tick;

/// While one of them is there, another pause would stop the other clients in vain. But the last pause may never
/// have reached the cluster, so it is tried again after a delay that doubles.
#[derive(Clone, Debug, Default)]
pub struct PauseBackoff {
    pids: BTreeSet<i32>,
    until: Tick,
    rest: Duration,
}

impl PauseBackoff {
    pub fn add(&mut self, now: Tick, pause: Duration, pids: Vec<i32>) {
        if pids.is_empty() {
            return;
        }
        self.pids.retain(|_| now < self.until);
        if now.since(self.until) > self.rest.saturating_mul(2) {
            self.rest = Duration::ZERO;
        }
        self.pids.extend(pids);
        self.rest = self.rest.max(pause).saturating_mul(2);
        self.until = now.plus(self.rest);
    }

    pub fn has(&self, now: Tick, pid: i32) -> bool {
        now < self.until && self.pids.contains(&pid)
    }
}
