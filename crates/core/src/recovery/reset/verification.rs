//! After a reset: the group returns only when it has booted and a reading from after that is clean.

use std::{collections::BTreeMap, ops::ControlFlow, time::Duration};

use super::{
    Reset,
    stage::{Call, End, Flow, OtherRecoveries, Stage},
};
use crate::{
    Boot, DeviceId, DeviceOp, Devices, Mark, Method, Outcome, Scope, Tick, WaitingOn, Work,
    recovery::shared::{LedgerChange, Need, POLL_PAUSE, Pass, PendingTask, Reread},
};

/// Between an out-of-band reset and its rescan, as the driver's makers do it.
const RESCAN_AFTER: Duration = Duration::from_secs(3);
/// Just after the call, a device may still say that it is up.
const BOOT_POLL_AFTER: Duration = Duration::from_secs(1);
const THIRD_PARTY_PAUSE: Duration = Duration::from_secs(10);
/// Counted from the first reading: time for a driver's list to catch up with the boot, and for one-off faults to
/// end.
const CLEAN_WITHIN: Duration = Duration::from_secs(10);

/// What the stages after the call remember between passes. A restart or a new stage clears it.
#[derive(Clone, Debug, Default)]
pub(super) struct Verification {
    pending_task: PendingTask,
    pub reread: Reread,
    /// When the check last waited for a blind source.
    blind_until: Tick,
}

impl Reset {
    /// How far each device has come, in the pass that brings the answer.
    fn poll_boot(&mut self, pass: &mut Pass, pause: Duration) -> Option<BTreeMap<DeviceId, Boot>> {
        let ask = || Work::DeviceOp(DeviceOp::CheckBoot(self.group.clone()));
        let answers = match self.verification.pending_task.poll(pass, &self.culprit, pause, ask)? {
            Outcome::Booted(answers) => answers,
            _ => BTreeMap::new(),
        };
        Some(
            pass.facts_of(&self.group)
                .map(|(id, _)| (id.clone(), answers.get(id).copied().unwrap_or(Boot::Pending)))
                .collect(),
        )
    }

    pub(super) fn await_third_party(&mut self, pass: &mut Pass, since: Tick) -> Flow {
        let call = Call::new(pass.now, false);
        if pass.has_passed(pass.waits().third_party, since) || pass.policy.scope == Scope::Rehearsal {
            return self.enter(pass, Stage::Rescanning(call));
        }
        if pass.need(&self.group) == Need::None
            && let Some(boots) = self.poll_boot(pass, THIRD_PARTY_PAUSE)
            && boots.iter().all(|(id, boot)| *boot != Boot::Pending || self.absentees.contains(id))
        {
            // The third party may only just have begun.
            return self.enter(pass, Stage::Booting(call));
        }
        ControlFlow::Continue(WaitingOn::Reset(Method::ThirdParty))
    }

    pub(super) fn rescan(&mut self, pass: &mut Pass, call: Call) -> Flow {
        let ask = || Work::DeviceOp(DeviceOp::Rescan(self.culprit.clone()));
        let is_due = pass.has_passed(RESCAN_AFTER, call.at);
        match is_due
            .then(|| self.verification.pending_task.poll(pass, &self.culprit, POLL_PAUSE, ask))
            .flatten()
        {
            None => ControlFlow::Continue(WaitingOn::Reset(self.method().unwrap_or(Method::OutOfBand))),
            // A rescan that failed, or that an earlier run had done already, shows in the boot.
            Some(_) => self.enter(pass, Stage::Booting(Call { boots_from: pass.now, ..call })),
        }
    }

    pub(super) fn await_boot(&mut self, pass: &mut Pass, call: Call, others: &OtherRecoveries) -> Flow {
        let until = call.boots_from.plus(pass.boot_wait(&self.culprit));
        let is_due = pass.has_passed(BOOT_POLL_AFTER, call.boots_from);
        let Some(mut boots) = is_due.then(|| self.poll_boot(pass, POLL_PAUSE)).flatten() else {
            return ControlFlow::Continue(WaitingOn::Boot { until });
        };
        let wanted = if others.needs_network { Boot::Ready } else { Boot::NoNetwork };
        boots.retain(|_, boot| *boot < wanted);
        if !boots.is_empty() && pass.now < until {
            return ControlFlow::Continue(WaitingOn::Boot { until });
        }
        boots.retain(|id, _| !self.absentees.contains(id));
        // A network that stays down fails the job, but another reset would not bring it up.
        self.lacks_network = !boots.is_empty();
        boots.retain(|_, boot| *boot == Boot::Pending);
        self.is_unbooted = !boots.is_empty();
        if boots.is_empty() {
            return self.enter(pass, Stage::Checking { call, since: pass.now });
        }
        self.lacks_network = false;
        self.suspects.extend(boots.into_keys());
        let waited = humantime::format_duration(pass.boot_wait(&self.culprit));
        let cause = format!("the group did not boot within {waited}");
        // A call that was cut short says nothing of the method, and there is no other.
        if !call.is_certain && self.methods == [Method::InBand] {
            return self.try_again(pass, cause);
        }
        self.try_next_method(pass, cause)
    }

    /// Asks for fresh readings, and starts the stage's time anew once they are promised.
    fn ask_to_reread(&mut self, pass: &mut Pass) -> Flow {
        self.verification.reread.ask(pass, &self.culprit);
        if self.verification.reread.is_done()
            && let Stage::Checking { since, .. } | Stage::GivingUp { since } = &mut self.stage
        {
            *since = pass.now;
        }
        ControlFlow::Continue(WaitingOn::Check)
    }

    /// Isolates the absentees that are still unreadable. Their own faults may have been ignored during the reset.
    fn keep_absentees_out(&self, pass: &mut Pass) {
        for (id, _) in pass.facts_of(&self.absentees).filter(|(_, facts)| !facts.is_readable) {
            let message = "it has not come back with its group".to_owned();
            pass.out.ledger_changes.push(LedgerChange::Mark(id.clone(), Mark::RepairFailed, message));
        }
    }

    /// Gives up, and isolates the devices that cannot be read afresh along with the suspects.
    pub(super) fn find_unreadable(&mut self, pass: &mut Pass, since: Tick) -> Flow {
        if !self.verification.reread.is_done() {
            return self.ask_to_reread(pass);
        }
        let is_read = self.verification.reread.has_come(pass, &self.culprit);
        if !is_read && !pass.has_passed(pass.boot_wait(&self.culprit), since) {
            return ControlFlow::Continue(WaitingOn::Check);
        }
        let unread = pass.facts_of(&self.group).filter(|(_, facts)| !is_read || !facts.is_readable);
        self.suspects.extend(unread.map(|(id, _)| id.clone()));
        ControlFlow::Break(End::GaveUp(self.failure.take().unwrap_or_default()))
    }

    pub(super) fn check(&mut self, pass: &mut Pass, call: Call, since: Tick) -> Flow {
        if !self.verification.reread.is_done() {
            return self.ask_to_reread(pass);
        }
        let is_forgotten = !pass.facts.contains_key(&self.culprit);
        if !is_forgotten && !self.verification.reread.has_come(pass, &self.culprit) {
            // No reading will come, and a source that we paused may be waiting for the fence to go.
            if pass.left_from(&self.culprit).is_some() && pass.has_passed(pass.waits().patience, since) {
                return self.give_up(pass, "it has left the bus after the reset".to_owned());
            }
            self.verification.blind_until = pass.now;
            let is_late = pass.has_passed(CLEAN_WITHIN, since);
            return ControlFlow::Continue(if is_late { WaitingOn::Data } else { WaitingOn::Check });
        }

        let awaited = &self.group - &self.absentees;
        let awaits_source =
            pass.facts_of(&awaited).any(|(_, facts)| facts.is_readable && facts.awaits_source);
        if awaits_source && !pass.has_passed(pass.boot_wait(&self.culprit), since) {
            self.verification.blind_until = pass.now;
            return ControlFlow::Continue(WaitingOn::Data);
        }
        let since = since.max(self.verification.blind_until);
        let (mut unreadable, mut uncured) = (Devices::new(), Devices::new());
        for (id, facts) in pass.facts_of(&awaited) {
            // A source that we paused may stay away while the fence is up, so the other's reading has to do.
            if !facts.is_readable || (facts.awaits_source && !self.pause.was_seen) {
                unreadable.insert(id.clone());
            } else if facts.curable().next().is_some() {
                // What ends by a reset is ended only by one that is known to have happened.
                pass.out
                    .ledger_changes
                    .extend(call.is_certain.then(|| LedgerChange::WasReset(id.clone(), call.at)));
                // A neighbour's new fault starts a recovery of its own.
                uncured.extend(self.suspects.contains(id).then(|| id.clone()));
            }
        }
        let is_settling = pass.facts_of(&awaited).any(|(_, facts)| facts.is_settling);
        if unreadable.is_empty()
            && is_settling
            && !pass.has_passed(pass.boot_wait(&self.culprit), call.boots_from)
        {
            return ControlFlow::Continue(WaitingOn::Check);
        }
        if unreadable.is_empty() && uncured.is_empty() {
            pass.out
                .ledger_changes
                .extend(self.suspects.iter().map(|id| LedgerChange::Unmark(id.clone(), Mark::RepairFailed)));
            self.keep_absentees_out(pass);
            return ControlFlow::Break(End::Returned);
        }
        if !pass.has_passed(CLEAN_WITHIN, since) {
            return ControlFlow::Continue(WaitingOn::Check);
        }
        if !unreadable.is_empty() && !pass.has_passed(pass.boot_wait(&self.culprit), call.boots_from) {
            return self.enter(pass, Stage::Booting(call));
        }
        if !call.is_certain && self.method() != Some(Method::ThirdParty) {
            return self.try_again(pass, "it was cut short, and the fault stands".to_owned());
        }
        let cause = if uncured.is_empty() {
            "it gives no data after the reset"
        } else {
            "the fault stands after the reset"
        };
        self.suspects = &unreadable | &uncured;
        self.keep_absentees_out(pass);
        ControlFlow::Break(End::GaveUp(cause.to_owned()))
    }
}
