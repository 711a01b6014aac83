//! Readings of a device that are known to be from after some moment, by every source that lists it.

use std::collections::BTreeMap;

use super::{pass::Pass, tasks::PendingTask};
use crate::{DeviceId, Outcome, SourceName, Work};

/// It is not stored. Each source has a cache of its own, so one's fresh reading vouches for no other's.
#[derive(Clone, Debug, Default)]
pub struct Reread {
    pending_task: PendingTask,
    asking: Option<SourceName>,
    /// Each source's count of readings when the last source promised fresh data.
    promised: BTreeMap<SourceName, u64>,
    was_refused: bool,
    is_done: bool,
}

impl Reread {
    pub fn is_done(&self) -> bool {
        self.is_done
    }

    pub fn was_refused(&self) -> bool {
        self.was_refused
    }

    /// Asks the sources one after another. A blind one is skipped, since it has no old cache when it returns.
    pub fn ask(&mut self, pass: &mut Pass, device: &DeviceId) {
        let facts = pass.facts.get(device);
        if self.pending_task.is_under_way(pass) {
            return;
        }
        // An answer lasts one pass. If that went by, the source is asked again.
        if let Some((source, outcome)) = self.asking.take().zip(self.pending_task.answer(pass)) {
            self.was_refused |= outcome != Outcome::Done;
            let so_far = pass.readings_by(&source);
            self.promised.insert(source, so_far);
        }
        let mut to_ask = facts.iter().flat_map(|it| it.seen_by.iter().copied().chain(it.source));
        if let Some(source) = to_ask.find(|source| !self.promised.contains_key(source)) {
            self.pending_task.ask_source(pass, source, Work::Reread);
            self.asking = Some(source.clone());
            return;
        }
        // Until now faults were ignored as the reset's doing, so earlier readings prove nothing.
        for source in facts.iter().flat_map(|it| &it.listers) {
            self.promised.insert((*source).clone(), pass.readings_by(source));
        }
        self.is_done = true;
    }

    /// Whether a source sees the device, and each that does has read it since.
    pub fn has_come(&self, pass: &Pass, device: &DeviceId) -> bool {
        let is_fresh =
            |source: &&SourceName| pass.readings_by(source) > self.promised.get(source).copied().unwrap_or(0);
        self.is_done
            && pass.facts.get(device).is_some_and(|it| it.is_seen() && it.seen_by.iter().all(is_fresh))
    }
}
