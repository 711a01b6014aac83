//! The messages that the receiver has not yet accepted.

use std::collections::VecDeque;

use chipmedic_core::IncidentId;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Enough for each of 16 devices to fail and return twice during an outage.
const MESSAGES_MAX: usize = 64;

/// Its serde form is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub id: String,
    pub time: Timestamp,
    pub content: Content,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Content {
    /// The incident's record can be large, so it is read when the message is sent.
    News { incident: IncidentId, stage: Stage, needs_person: bool, text: String },
    /// It stands for so many messages that were dropped.
    LeftOut(u64),
}

/// An incident passes through these in order, and may skip some.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    Began,
    NeedsPerson,
    Ended,
}

impl Stage {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Began => "began",
            Self::NeedsPerson => "needs-person",
            Self::Ended => "ended",
        }
    }
}

/// The oldest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Backlog(pub VecDeque<Message>);

impl Backlog {
    /// Returns how many messages it dropped to make room. The oldest go, since the newest tell how things stand.
    /// The first stays as it is, because the receiver may have seen it.
    pub fn push(&mut self, message: Message) -> u64 {
        self.0.push_back(message);
        let mut dropped = 0;
        let is_news = |it: &Message| matches!(it.content, Content::News { .. });
        while self.0.len() > MESSAGES_MAX
            && let Some(place) = self.0.iter().skip(1).position(is_news)
        {
            self.leave_out(place + 1);
            dropped += 1;
        }
        dropped
    }

    /// Drops a message, and counts it in the one that says how many were left out.
    pub fn leave_out(&mut self, place: usize) {
        let Some(Message { id, content, .. }) = self.0.get(place).cloned() else { return };
        let count = if let Content::LeftOut(count) = content { count } else { 1 };
        let mut others = self.0.iter_mut().enumerate().skip(1).filter(|(at, _)| *at != place);
        let total = others.find_map(|(_, it)| match &mut it.content {
            Content::LeftOut(total) => Some(total),
            Content::News { .. } => None,
        });
        match total {
            Some(total) => *total = total.saturating_add(count),
            None => {
                let id = format!("{}/left-out", id.trim_end_matches("/left-out"));
                self.0.push_back(Message { id, time: Timestamp::now(), content: Content::LeftOut(count) });
            }
        }
        self.0.remove(place);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn news(number: u64) -> Message {
        let (incident, stage) = (IncidentId(number), Stage::Began);
        let content = Content::News { incident, stage, needs_person: false, text: String::new() };
        Message { id: number.to_string(), time: Timestamp::UNIX_EPOCH, content }
    }

    #[test]
    fn fuzz_each_message_is_sent_in_order_or_counted_and_the_first_never_changes() {
        chipmedic_fuzz::cases(|rng| {
            let (mut backlog, mut sent, total) = (Backlog::default(), Vec::new(), rng.u64(1..300));
            for number in 0..total {
                let first = backlog.0.front().cloned();
                backlog.push(news(number));
                assert!(backlog.0.len() <= MESSAGES_MAX);
                assert!(first.is_none_or(|first| first == backlog.0[0]));
                assert!(backlog.0.contains(&news(number)), "the newest was dropped");
                match rng.u8(..20) {
                    0 | 1 => sent.extend(backlog.0.pop_front()),
                    2 if backlog.0.len() > 1 => backlog.leave_out(0),
                    _ => {}
                }
            }
            sent.extend(backlog.0);
            let (mut numbers, mut left_out) = (Vec::new(), 0);
            for message in sent {
                match message.content {
                    Content::News { incident, .. } => numbers.push(incident),
                    Content::LeftOut(count) => left_out += count,
                }
            }
            assert!(numbers.is_sorted());
            assert_eq!(numbers.len() as u64 + left_out, total);
        });
    }
}
