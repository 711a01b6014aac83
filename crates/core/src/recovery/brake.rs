//! What recovery asks of the fleet's brake, and how long an answer holds.

use std::time::Duration;

use crate::{PleaId, Tick, WaitingOn};

/// A brake that has gone silent allows nothing.
const ANSWER_HOLDS: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plea {
    /// A new one voids all earlier grants of a slot.
    pub id: PleaId,
    pub wish: Wish,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wish {
    /// To reset what nobody uses.
    Leave,
    /// To evict or reboot. The slot is kept for as long as it is wished for.
    Slot,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Clearance {
    /// It is paused, has tripped, or cannot be asked.
    Stopped(String),
    /// Repair may go on, but the node has no slot.
    NoSlot(String),
    Slot,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Brake {
    last: PleaId,
    wish: Option<Wish>,
    answer: Option<(Clearance, Tick)>,
}

impl Brake {
    pub fn plea(&self) -> Option<Plea> {
        self.wish.map(|wish| Plea { id: self.last, wish })
    }

    pub fn plead(&mut self, wish: Option<Wish>) {
        // What was given up may be gone by the time it is wished for again.
        if wish < self.wish {
            self.last = PleaId(self.last.0 + 1);
            self.answer.take_if(|_| wish.is_none());
            // The leave that came with the slot holds, and other resets may be relying on it.
            if let Some((clearance @ Clearance::Slot, _)) = &mut self.answer {
                *clearance = Clearance::NoSlot("a slot is being asked for".to_owned());
            }
        }
        self.wish = wish;
    }

    pub fn hear(&mut self, now: Tick, id: PleaId, clearance: Clearance) {
        let is_stop = matches!(clearance, Clearance::Stopped(_));
        if self.plea().is_some_and(|plea| plea.id == id || is_stop) {
            self.answer = Some((clearance, now));
        }
    }

    pub fn obstacle(&self, now: Tick, wish: Wish) -> Option<WaitingOn> {
        match &self.answer {
            Some((Clearance::Stopped(cause), _)) => Some(WaitingOn::Brake(cause.clone())),
            Some((Clearance::NoSlot(cause), _)) if wish == Wish::Slot => {
                Some(WaitingOn::Brake(cause.clone()))
            }
            Some((_, at)) if now.since(*at) <= ANSWER_HOLDS => None,
            _ => Some(WaitingOn::Brake("it has not answered".to_owned())),
        }
    }
}
