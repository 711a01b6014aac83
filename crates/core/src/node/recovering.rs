//! Runs recovery after every change, and applies the changes that it asks of the ledger.

use crate::{
    DeviceId, DeviceRef, Event, EventDetail, Mark, Node, Now, Sight, Task, Update,
    inventory::Device,
    recovery::{LedgerChange, gather_facts},
};

/// A pass moves each recovery by one stage, and most stages wait for something outside. This limit only guards
/// against a bug; the next input continues where the passes stopped.
const PASSES_MAX: usize = 64;

impl Node {
    pub fn update(&mut self, now: Now, update: Update) -> Vec<Event> {
        let tick = self.advance(now).tick;
        self.unsaved |= self.state.recovery.update(tick, update, &mut self.policy.recovery);
        self.run_recovery(now, Vec::new())
    }

    /// Returns the tasks to start. Store the state before starting them.
    pub fn take_tasks(&mut self) -> Vec<Task> {
        self.state.recovery.take_tasks()
    }

    /// Every call that changes the node ends here, so no snapshot has a fault that recovery has not seen.
    pub(super) fn run_recovery(&mut self, now: Now, mut details: Vec<EventDetail>) -> Vec<Event> {
        let tick = self.advance(now).tick;
        for change in self.state.removed.take_returned(&mut self.state.inventory) {
            details.extend(self.follow_inventory(now, change));
        }
        if self.sources.values().any(|sight| *sight == Sight::Starting) {
            self.state.recovery.await_first_verdict(tick);
        }
        self.state.recovery.set_maintenance(self.state.maintenance.is_on());
        for pass in 1..=PASSES_MAX {
            debug_assert!(pass < PASSES_MAX, "recovery does not come to rest");
            details.extend(self.excuse_shared_failures(now));
            let marks = self.review_offenders(now);
            // A mark that is taken back may end its board's incident.
            if !marks.is_empty() {
                details.extend(marks);
                continue;
            }
            let state = &mut self.state;
            if state.recovery.is_at_rest(&self.policy.recovery) && !state.ledger.withdraws_any() {
                break;
            }
            let sees = |source: &_| self.sources.get(source) == Some(&Sight::Seeing);
            let facts = gather_facts(
                &state.inventory,
                &state.ledger,
                &state.recovery.sources_to_stop,
                &self.catalog,
                tick,
                sees,
            );
            let result = state.recovery.pass(tick, &self.policy.recovery, &facts, &state.removed.off_bus());
            self.unsaved |= result.has_changed;
            if !result.milestones.is_empty() {
                let refs = self.state.inventory.refs();
                let named = |id: &DeviceId| refs.iter().find(|named| named.info.id == *id);
                details.extend(result.milestones.into_iter().map(|(about, devices, milestone)| {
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
            let before = details.len();
            for change in result.ledger_changes {
                details.extend(self.change_ledger(now, change));
            }
            let is_changed = details.len() != before || self.state.ledger.report_count() != revision;
            if !result.has_changed && !is_changed {
                break;
            }
        }
        details.into_iter().map(|what| Event { time: now.wall, what, incident: None }).collect()
    }

    fn change_ledger(&mut self, now: Now, change: LedgerChange) -> Vec<EventDetail> {
        match change {
            LedgerChange::Mark(id, mark, message) => {
                self.apply(now, |ledger, cx| ledger.mark(cx, id, mark, message))
            }
            LedgerChange::Unmark(id, mark) => self.apply(now, |ledger, _| ledger.unmark(&id, mark)),
            LedgerChange::Tested(id, result) => {
                let mut devices = self.state.inventory.devices().iter();
                let Some(reads_clean) = devices.find(|it| it.info.id == id).map(Device::reads_clean) else {
                    return Vec::new();
                };
                self.apply(now, |ledger, cx| ledger.take_test(cx, id, result, reads_clean))
            }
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
