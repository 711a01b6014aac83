//! Lets recovery see the ledger after every change, and does to the ledger what recovery orders.

use super::{Node, stamp};
use crate::{
    DeviceId, DeviceRef, Event, EventDetail, Mark, Now, Sight, Task, Update,
    recovery::{LedgerChange, facts},
};

/// A pass moves each recovery by one stage, and most stages wait for the world. This only guards against
/// a fault of our own; the next input goes on where it stopped.
const PASSES_MAX: usize = 64;

impl Node {
    pub fn update(&mut self, now: Now, update: Update) -> Vec<Event> {
        let tick = self.advance(now).tick;
        self.unsaved |= self.state.recovery.update(tick, update, &mut self.policy.recovery);
        self.conclude(now, Vec::new())
    }

    /// Store the state first.
    pub fn take_tasks(&mut self) -> Vec<Task> {
        self.state.recovery.take_tasks()
    }

    /// Ends every call that changes the node, so no snapshot has a fault that recovery has not seen.
    pub(super) fn conclude(&mut self, now: Now, mut happenings: Vec<EventDetail>) -> Vec<Event> {
        let tick = self.advance(now).tick;
        for shift in self.state.removed.take_returned(&mut self.state.inventory) {
            happenings.extend(self.follow(now, shift));
        }
        if self.sources.values().any(|sight| *sight == Sight::Starting) {
            self.state.recovery.await_first_verdict(tick);
        }
        for pass in 1..=PASSES_MAX {
            debug_assert!(pass < PASSES_MAX, "recovery does not come to rest");
            let state = &mut self.state;
            if state.recovery.is_at_rest() && !state.ledger.withdraws_any() {
                break;
            }
            let sees = |source: &_| self.sources.get(source) == Some(&Sight::Seeing);
            let facts = facts::gather(
                &state.inventory,
                &state.ledger,
                &state.recovery.sources_to_stop,
                &self.catalog,
                tick,
                sees,
            );
            let results = state.recovery.pass(tick, &self.policy.recovery, &facts, &state.removed.off_bus());
            self.unsaved |= results.has_moved;
            if !results.milestones.is_empty() {
                let refs = self.state.inventory.refs();
                let named = |id: &DeviceId| refs.iter().find(|named| named.info.id == *id);
                happenings.extend(results.milestones.into_iter().map(|(about, devices, milestone)| {
                    let mut group: Vec<&DeviceRef> = devices.iter().filter_map(named).collect();
                    group.sort_by_key(|named| named.info.index);
                    let group = group.into_iter().map(|named| named.name.clone()).collect();
                    EventDetail::Recovery {
                        device: named(&about).cloned(),
                        group,
                        members: devices,
                        milestone,
                    }
                }));
            }
            let revision = self.state.ledger.report_count();
            let before = happenings.len();
            for order in results.orders {
                happenings.extend(self.obey(now, order));
            }
            let is_changed = happenings.len() != before || self.state.ledger.report_count() != revision;
            if !results.has_moved && !is_changed {
                break;
            }
        }
        stamp(now, happenings)
    }

    fn obey(&mut self, now: Now, order: LedgerChange) -> Vec<EventDetail> {
        match order {
            LedgerChange::Mark(id, mark, message) => {
                self.apply(now, |ledger, cx| ledger.mark(cx, id, mark, message))
            }
            LedgerChange::Unmark(id, mark) => self.apply(now, |ledger, _| ledger.unmark(&id, mark)),
            LedgerChange::WasReset(id, at) => {
                let blind = self.blind_sources();
                self.apply(now, |ledger, _| {
                    let cured = ledger.was_reset(&id, at, |source| !blind.contains(source));
                    [ledger.unmark(&id, Mark::ResetAsked), cured].into_iter().flatten()
                })
            }
        }
    }
}
