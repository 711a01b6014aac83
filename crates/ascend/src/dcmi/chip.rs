//! What is known of one chip's health.

use std::{collections::BTreeMap, time::Duration};

use chipmedic_core::{Claim, Variant};

use super::{inbox::Event, link::Answer};
use crate::{CARD_DROP, LINK_DOWN, code, codes::RESET_FINISHED};

const LINK_INTERVAL: Duration = Duration::from_secs(300);
/// An uncabled node is asked this often for ever, at the cost of a process for each chip.
const DOWN_LINK_INTERVAL: Duration = Duration::from_secs(15);
/// The driver's list may lag behind its events by this much.
const LIST_LAG: Duration = Duration::from_secs(1);
/// Twice what the driver's list can hold. It bounds what events add while the list cannot be read.
const CODES_MAX: usize = 256;

/// A family of faults that is judged together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    Chip,
    Network,
    Dpu,
    Drop,
}

impl From<Check> for chipmedic_core::Check {
    fn from(check: Check) -> Self {
        Self::new(match check {
            Check::Chip => "chip",
            Check::Network => "network",
            Check::Dpu => "dpu",
            Check::Drop => "drop",
        })
    }
}

/// What the health call said.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Presence {
    #[default]
    Unknown,
    Answers,
    Dropped,
}

/// What `hccn_tool` adds to the driver's codes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Link {
    /// The tool has not answered yet, and a fault from before a restart must not be cleared meanwhile.
    #[default]
    Unasked,
    NotDown,
    Down,
    /// The tool reported the link down, and has failed since.
    WasDown,
}

struct Active {
    claim: Claim,
    /// False once a read has failed. Such a code is neither repeated nor cleared.
    is_fresh: bool,
    trust: Trust,
}

/// What keeps a code active.
#[derive(Clone, Copy)]
enum Trust {
    List,
    /// Only an event has told of it. The list has until then to agree.
    Event(Option<Duration>),
}

#[derive(Default)]
pub struct ChipState {
    pub presence: Presence,
    /// When its addresses and vNPUs are next read.
    pub describe_at: Duration,
    is_read: bool,
    active: BTreeMap<u64, Active>,
    link: Link,
    ask_link_at: Duration,
    /// At once, and when the list has surely caught up.
    rereads: [Option<Duration>; 2],
}

impl ChipState {
    /// Whether the last attempt to read its codes succeeded.
    pub fn is_read(&self) -> bool {
        self.is_read
    }

    pub fn occur(&mut self, event: &Event) {
        if self.active.len() < CODES_MAX {
            self.active.insert(
                event.code,
                Active { claim: claim_of(event), is_fresh: true, trust: Trust::Event(None) },
            );
        }
    }

    /// The code goes as soon as the list lacks it.
    pub fn recover(&mut self, event: &Event, now: Duration) {
        self.active.entry(event.code).and_modify(|active| active.trust = Trust::List);
        self.ask_reread(now);
    }

    pub fn ask_reread(&mut self, now: Duration) {
        self.rereads = [Some(now), Some(now + LIST_LAG)];
    }

    pub fn next_reread(&self) -> Option<Duration> {
        self.rereads.into_iter().flatten().min()
    }

    /// Takes the driver's list, or None if it could not be read.
    pub fn take_codes(&mut self, now: Duration, codes: Option<Vec<u32>>) {
        self.rereads = self.rereads.map(|at| at.filter(|at| *at > now));
        self.is_read = codes.is_some();
        let Some(codes) = codes else {
            self.active.values_mut().for_each(|active| active.is_fresh = false);
            return;
        };
        let mut earlier = std::mem::take(&mut self.active);
        if matches!(self.link, Link::Down | Link::WasDown) {
            self.ask_link_at = self.ask_link_at.min(now + DOWN_LINK_INTERVAL);
            // The driver has reported the link itself, so the tool's answer is out of date.
            if earlier.contains_key(&LINK_DOWN) {
                (self.link, self.ask_link_at) = (Link::Unasked, now);
            }
        }
        for number in codes.into_iter().map(u64::from).filter(|code| ![0, RESET_FINISHED].contains(code)) {
            self.active.entry(number).or_insert_with(|| {
                // Only the event told the severity.
                let claim = earlier.remove(&number).map(|active| active.claim);
                let claim = claim.unwrap_or_else(|| Claim::new(code(number), "The driver lists this code"));
                Active { claim, is_fresh: true, trust: Trust::List }
            });
        }
        // Dropping these now would count one fault as two, once the list has caught up.
        for (number, active) in earlier {
            let Trust::Event(until) = active.trust else { continue };
            let until = until.unwrap_or(now + LIST_LAG);
            if now < until {
                self.rereads[1] = self.rereads[1].max(Some(until));
                self.active.insert(number, Active { trust: Trust::Event(Some(until)), ..active });
            }
        }
    }

    pub fn wants_link_asked(&self, now: Duration) -> bool {
        self.is_read && !self.active.contains_key(&LINK_DOWN) && now >= self.ask_link_at
    }

    pub fn link_asked(&mut self, now: Duration) {
        self.ask_link_at = now + LINK_INTERVAL;
    }

    pub fn take_link(&mut self, answer: Answer) {
        self.link = match (answer, self.link) {
            (Answer::Down, _) => Link::Down,
            (Answer::Unknown, Link::Down | Link::WasDown) => Link::WasDown,
            (Answer::Up | Answer::Unknown, _) => Link::NotDown,
        };
    }

    /// The checks whose data was read. `has_link` says whether `hccn_tool` is asked too.
    pub fn checks(&self, has_link: bool) -> Vec<Check> {
        let link_is_known = !has_link
            || matches!(self.link, Link::NotDown | Link::Down)
            || self.active.contains_key(&LINK_DOWN);
        let checks = [
            (Check::Chip, self.is_read),
            (Check::Network, self.is_read && link_is_known),
            (Check::Drop, self.presence == Presence::Answers),
        ];
        checks.into_iter().filter_map(|(check, ran)| ran.then_some(check)).collect()
    }

    pub fn claims(&self) -> Vec<(Check, Claim)> {
        let check_of = |number| if number == LINK_DOWN { Check::Network } else { Check::Chip };
        let fresh = self.active.iter().filter(|(_, active)| active.is_fresh);
        let mut claims: Vec<_> =
            fresh.map(|(number, active)| (check_of(*number), active.claim.clone())).collect();
        if self.is_read && self.link == Link::Down && !self.active.contains_key(&LINK_DOWN) {
            claims
                .push((Check::Network, Claim::new(code(LINK_DOWN), "hccn_tool says that the link is down")));
        }
        if self.presence == Presence::Dropped {
            claims
                .push((Check::Drop, Claim::new(code(CARD_DROP), "The health call failed with status -8012")));
        }
        claims
    }
}

pub fn claim_of(event: &Event) -> Claim {
    let variant = Variant::new(if event.is_minor { "minor" } else { "major" });
    let message = event.name.as_deref().unwrap_or("The driver sent this code as an event");
    Claim { variant: Some(variant), ..Claim::new(code(event.code), message) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_from_an_event_outlasts_a_list_that_lags() {
        let mut chip = ChipState::default();
        let active = Active { claim: Claim::new(code(7), ""), is_fresh: true, trust: Trust::Event(None) };
        chip.active.insert(7, active);
        for (millis, standing) in [(5000, 1), (5999, 1), (6000, 0)] {
            chip.take_codes(Duration::from_millis(millis), Some(Vec::new()));
            assert_eq!(chip.claims().len(), standing, "at {millis} ms");
        }
    }
}
