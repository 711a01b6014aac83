//! Decides what the agent is told, and when.

use std::time::Duration;

use chipmedic_core::{BlindCause, Input, ProbeMessage, Reading};
use serde::Serialize;

use super::{Tell, probe_state::ProbeState};
use crate::hardware::Hardware;

/// The core's timers advance with readings.
pub const READING_INTERVAL: Duration = Duration::from_secs(1);
/// Just over the catalog's `clear_after`: the reading that ends a fault comes as soon as it can.
const FOLLOW_UP: Duration = Duration::from_millis(1050);

#[derive(Default)]
pub struct Reporter {
    sight: Option<Input>,
    described: Option<Hardware>,
    last: Reading,
    repeat_at: Duration,
    follow_up_at: Option<Duration>,
}

impl Reporter {
    pub fn sees(&self) -> bool {
        self.sight == Some(Input::Seeing)
    }

    pub fn see(&mut self, now: Duration, probe_state: &ProbeState, tell: Tell) {
        self.send(now, probe_state, probe_state.reading(), tell);
        send_sight(&mut self.sight, Input::Seeing, tell);
    }

    pub fn go_blind(&mut self, cause: BlindCause, tell: Tell) {
        send_sight(&mut self.sight, Input::Blind(cause), tell);
    }

    /// Sends a reading, unless the probe is blind.
    pub fn report(&mut self, now: Duration, probe_state: &ProbeState, tell: Tell) {
        if self.sees() {
            self.send(now, probe_state, probe_state.reading(), tell);
        }
    }

    /// As [`Self::report`], but only if something has changed or a reading is due.
    pub fn keep_up(&mut self, now: Duration, probe_state: &ProbeState, tell: Tell) {
        let reading = probe_state.reading();
        let has_changed = reading != self.last || self.described.as_ref() != Some(&probe_state.hardware);
        if self.next_reading().is_some_and(|at| has_changed || now >= at) {
            self.send(now, probe_state, reading, tell);
        }
    }

    pub fn next_reading(&self) -> Option<Duration> {
        self.sees().then(|| self.follow_up_at.map_or(self.repeat_at, |at| at.min(self.repeat_at)))
    }

    fn send(&mut self, now: Duration, probe_state: &ProbeState, reading: Reading, tell: Tell) {
        send_description(&mut self.described, &probe_state.hardware, tell);
        tell(ProbeMessage::Input(Input::Reading(reading.clone())));
        self.follow_up_at = self.follow_up_at.filter(|at| *at > now);
        if self.last.findings.iter().any(|finding| !reading.findings.contains(finding)) {
            self.follow_up_at = Some(now + FOLLOW_UP);
        }
        (self.last, self.repeat_at) = (reading, now + READING_INTERVAL);
    }
}

/// Sends `Seeing` or `Blind`, unless it was the last to be sent.
pub fn send_sight(last: &mut Option<Input>, sight: Input, tell: Tell) {
    if last.as_ref() != Some(&sight) {
        tell(ProbeMessage::Input(last.insert(sight).clone()));
    }
}

/// Sends a description, unless it was the last to be sent.
pub fn send_description<T: Clone + PartialEq + Serialize>(last: &mut Option<T>, now: &T, tell: Tell) {
    if last.as_ref() != Some(now)
        && let Ok(json) = serde_json::to_string(now)
    {
        tell(ProbeMessage::Description(json));
        *last = Some(now.clone());
    }
}
