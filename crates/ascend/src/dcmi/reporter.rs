//! Decides what the agent is told, and when.

use std::time::Duration;

use chipmedic_core::{BlindCause, Input, ProbeMessage, Reading};

use super::{Tell, probe_state::ProbeState};
use crate::hardware::Hardware;

/// The core's timers advance with readings.
pub const READING_INTERVAL: Duration = Duration::from_secs(1);
/// Just over the catalog's `clear_after`: the reading that ends a fault comes as soon as it can.
const FOLLOW_UP: Duration = Duration::from_millis(1050);

#[derive(Default, PartialEq)]
enum Sight {
    #[default]
    Starting,
    Seeing,
    Blind(BlindCause),
}

#[derive(Default)]
pub struct Reporter {
    sight: Sight,
    described: Option<Hardware>,
    last: Reading,
    repeat_at: Duration,
    follow_up_at: Option<Duration>,
}

impl Reporter {
    pub fn sees(&self) -> bool {
        self.sight == Sight::Seeing
    }

    pub fn see(&mut self, now: Duration, probe_state: &ProbeState, tell: Tell) {
        self.send(now, probe_state, probe_state.reading(), tell);
        if std::mem::replace(&mut self.sight, Sight::Seeing) != Sight::Seeing {
            tell(ProbeMessage::Input(Input::Seeing));
        }
    }

    pub fn go_blind(&mut self, cause: BlindCause, tell: Tell) {
        let sight = Sight::Blind(cause.clone());
        if self.sight != sight {
            self.sight = sight;
            tell(ProbeMessage::Input(Input::Blind(cause)));
        }
    }

    /// Sends a reading, unless the picture cannot be trusted.
    pub fn report(&mut self, now: Duration, probe_state: &ProbeState, tell: Tell) {
        if self.sees() {
            self.send(now, probe_state, probe_state.reading(), tell);
        }
    }

    /// As [`Self::report`], but only if there is news or it is time.
    pub fn keep_up(&mut self, now: Duration, probe_state: &ProbeState, tell: Tell) {
        let reading = probe_state.reading();
        let is_news = reading != self.last || self.described.as_ref() != Some(&probe_state.hardware);
        if self.next_reading().is_some_and(|at| is_news || now >= at) {
            self.send(now, probe_state, reading, tell);
        }
    }

    pub fn next_reading(&self) -> Option<Duration> {
        self.sees().then(|| self.follow_up_at.map_or(self.repeat_at, |at| at.min(self.repeat_at)))
    }

    fn send(&mut self, now: Duration, probe_state: &ProbeState, reading: Reading, tell: Tell) {
        if self.described.as_ref() != Some(&probe_state.hardware)
            && let Ok(json) = serde_json::to_string(&probe_state.hardware)
        {
            tell(ProbeMessage::Description(json));
            self.described = Some(probe_state.hardware.clone());
        }
        tell(ProbeMessage::Input(Input::Reading(reading.clone())));
        self.follow_up_at = self.follow_up_at.filter(|at| *at > now);
        if self.last.findings.iter().any(|finding| !reading.findings.contains(finding)) {
            self.follow_up_at = Some(now + FOLLOW_UP);
        }
        (self.last, self.repeat_at) = (reading, now + READING_INTERVAL);
    }
}
