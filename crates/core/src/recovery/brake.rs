//! What recovery asks of the fleet's brake, and how long an answer holds.

use std::time::Duration;

use crate::{BrakeRequestId, Tick, WaitingOn};

/// A brake that has gone silent allows nothing.
const ANSWER_HOLDS: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BrakeRequest {
    /// A new one voids all earlier grants of a slot.
    pub id: BrakeRequestId,
    pub permit: Permit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Permit {
    /// To reset what nobody uses.
    IdleReset,
    /// To evict or reboot. The slot is kept for as long as it is wished for.
    Slot,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BrakeReply {
    /// It is paused, has tripped, or cannot be asked.
    Stopped(String),
    /// Repair may go on, but the node has no slot.
    NoSlot(String),
    Slot,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Brake {
    last: BrakeRequestId,
    permit: Option<Permit>,
    answer: Option<(BrakeReply, Tick)>,
}

impl Brake {
    pub fn brake_request(&self) -> Option<BrakeRequest> {
        self.permit.map(|permit| BrakeRequest { id: self.last, permit })
    }

    pub fn request(&mut self, permit: Option<Permit>) {
        // What was given up may be gone by the time it is wished for again.
        if permit < self.permit {
            self.last = BrakeRequestId(self.last.0 + 1);
            self.answer.take_if(|_| permit.is_none());
            // The leave that came with the slot holds, and other resets may be relying on it.
            if let Some((brake_reply @ BrakeReply::Slot, _)) = &mut self.answer {
                *brake_reply = BrakeReply::NoSlot("a slot is being asked for".to_owned());
            }
        }
        self.permit = permit;
    }

    pub fn update(&mut self, now: Tick, id: BrakeRequestId, brake_reply: BrakeReply) {
        let is_stop = matches!(brake_reply, BrakeReply::Stopped(_));
        if self.brake_request().is_some_and(|brake_request| brake_request.id == id || is_stop) {
            self.answer = Some((brake_reply, now));
        }
    }

    pub fn obstacle(&self, now: Tick, permit: Permit) -> Option<WaitingOn> {
        match &self.answer {
            Some((BrakeReply::Stopped(cause), _)) => Some(WaitingOn::Brake(cause.clone())),
            Some((BrakeReply::NoSlot(cause), _)) if permit == Permit::Slot => {
                Some(WaitingOn::Brake(cause.clone()))
            }
            Some((_, at)) if now.since(*at) <= ANSWER_HOLDS => None,
            _ => Some(WaitingOn::Brake("it has not answered".to_owned())),
        }
    }
}
