//! Which records are new, and how many never arrived.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    mem,
};

use chipmedic_core::Cursor;

use super::record::Record;

#[derive(Default)]
pub struct Position {
    /// Records up to this one have been dealt with.
    done: Option<u64>,
    previous: Option<u64>,
    /// The number and fingerprint of the record that the log began with when it was last opened.
    first: Option<(u64, u64)>,
    at_start: bool,
    overrun: bool,
    lost: u64,
}

impl Position {
    pub fn after(cursor: Option<Cursor>) -> Self {
        Self { done: cursor.map(|cursor| cursor.0), ..Self::default() }
    }

    /// The log is about to be read from its start.
    pub fn rewind(&mut self) {
        self.done = self.done.max(self.previous);
        self.at_start = true;
    }

    /// The kernel says that it overwrote records. The next one's number tells how many.
    pub fn overrun(&mut self) {
        self.overrun = true;
    }

    /// Moves on to the record, and says whether it is new.
    pub fn advance(&mut self, record: &Record) -> bool {
        if mem::take(&mut self.at_start) {
            self.recognise(record);
        }
        let overrun = mem::take(&mut self.overrun);
        if self.done.is_some_and(|done| record.sequence <= done) {
            self.previous = self.done;
            return false;
        }
        let jump = self.previous.map_or(0, |previous| record.sequence.saturating_sub(previous));
        self.lost = self.lost.saturating_add(jump.saturating_sub(1).max(overrun.into()));
        self.previous = Some(record.sequence);
        true
    }

    pub fn has_lost(&self) -> bool {
        self.lost > 0
    }

    pub fn take_lost(&mut self) -> u64 {
        mem::take(&mut self.lost)
    }

    /// A log only ever loses records at its start. One that begins earlier than it did, or with
    /// another record of the same number, is a new log, in which the old numbers mean nothing.
    fn recognise(&mut self, first: &Record) {
        let mut hasher = DefaultHasher::new();
        (first.time, first.escaped).hash(&mut hasher);
        let now = (first.sequence, hasher.finish());
        if self.first.replace(now).is_some_and(|before| now.0 <= before.0 && now != before) {
            (self.done, self.previous) = (None, None);
        }
    }
}
