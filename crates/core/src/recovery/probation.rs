//! Returns a device whose repair failed, once it has booted and a later reading is clean.

use std::time::Duration;

use super::shared::{LedgerChange, Pass, PendingTask, Reread};
use crate::{Boot, DeviceId, DeviceOp, Mark, Outcome, Work};

const PROBATION_PAUSE: Duration = Duration::from_secs(10);
const FAILURES: [Mark; 2] = [Mark::ResetFailed, Mark::RepairFailed];

#[derive(Clone, Debug, Default)]
pub(super) struct Probation {
    pending_task: PendingTask,
    /// Set once the device has booted.
    reread: Option<Reread>,
}

impl Probation {
    pub fn applies(pass: &Pass, id: &DeviceId) -> bool {
        pass.facts.get(id).is_some_and(|it| {
            FAILURES.into_iter().any(|mark| it.has(mark))
                && !it.has_repairable_fault()
                && !it.has(Mark::ResetAsked)
        })
    }

    pub fn step(&mut self, pass: &mut Pass, id: &DeviceId) {
        let is_readable = pass.facts.get(id).is_some_and(|facts| facts.is_readable);
        let ask = || Work::DeviceOp(DeviceOp::CheckBoot([id.clone()].into()));
        if self.reread.is_none()
            && is_readable
            && let Some(Outcome::Booted(boots)) = self.pending_task.poll(pass, id, PROBATION_PAUSE, ask)
            && boots.get(id).is_some_and(|boot| *boot != Boot::Pending)
        {
            self.reread = Some(Reread::default());
        }
        let Some(reread) = &mut self.reread else { return };
        if !reread.is_done() {
            reread.ask(pass, id);
        } else if reread.has_come(pass, id) {
            let is_clean = is_readable && !reread.was_refused();
            pass.out.ledger_changes.extend(
                FAILURES.into_iter().filter(|_| is_clean).map(|mark| LedgerChange::Unmark(id.clone(), mark)),
            );
            self.reread = None;
        }
    }
}
