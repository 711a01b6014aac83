//! Pausing the driver's other clients, when nothing else stands in a reset's way.

use serde::{Deserialize, Serialize};

use crate::{Tick, WaitingOn, recovery::shared::Pass};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Pause {
    since: Option<Tick>,
    /// The driver's clients have been paused during this reset, by it or by another of the same vendor.
    #[serde(default)]
    pub was_seen: bool,
    /// The processes that blocked the reset in the last survey.
    #[serde(skip)]
    awaited: Vec<i32>,
}

impl Pause {
    pub fn is_on(&self) -> bool {
        self.since.is_some()
    }

    pub fn mark_seen(&mut self, pass: &mut Pass) {
        pass.out.has_changed |= !std::mem::replace(&mut self.was_seen, true);
    }

    pub fn end(&mut self, pass: &mut Pass) {
        pass.out.has_changed |= self.since.take().is_some();
    }

    /// Ends the pause if its time is up, and returns whether it did. The clients that stayed go on the back-off
    /// list.
    pub fn expire(&mut self, pass: &mut Pass) -> bool {
        let is_over = self.since.is_some_and(|since| pass.has_passed(pass.waits().clients, since));
        if is_over {
            pass.out.pause_backoff.append(&mut self.awaited);
            self.end(pass);
        }
        is_over
    }

    /// Begins a pause if that would remove the survey's obstacle, and returns whether it began one.
    pub fn begin_if_useful(&mut self, pass: &Pass, obstacle: Option<&WaitingOn>) -> bool {
        let clients = obstacle.and_then(|it| pass.pausable(it)).unwrap_or_default();
        self.awaited = clients.iter().map(|client| client.pid).collect();
        let begins = !self.is_on() && !clients.is_empty();
        self.since = self.since.or(begins.then_some(pass.now));
        begins
    }
}
