//! Pausing the driver's other clients, when nothing else stands in a reset's way.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{Client, Tick, WaitingOn, recovery::turn::Turn};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Pause {
    since: Option<Tick>,
    /// The processes that stayed through a pause. Another would be in vain while one of them is there.
    #[serde(skip)]
    stubborn: BTreeSet<i32>,
    #[serde(skip)]
    last_seen: BTreeSet<i32>,
}

impl Pause {
    pub fn is_on(&self) -> bool {
        self.since.is_some()
    }

    pub fn end(&mut self, turn: &mut Turn) {
        turn.out.has_moved |= self.since.take().is_some();
    }

    pub fn expire(&mut self, turn: &mut Turn) {
        if self.since.is_some_and(|since| turn.has_passed(turn.waits().clients, since)) {
            self.stubborn = std::mem::take(&mut self.last_seen);
            self.end(turn);
        }
    }

    /// Returns whether a pause begins with this.
    pub fn meet(&mut self, turn: &mut Turn, obstacle: &WaitingOn) -> bool {
        let Some(clients) = turn.pausable(obstacle) else { return false };
        self.last_seen = clients.iter().map(|client: &Client| client.pid).collect();
        let begins = !self.is_on() && self.last_seen.is_disjoint(&self.stubborn);
        self.since = self.since.or(begins.then_some(turn.now));
        begins
    }
}
