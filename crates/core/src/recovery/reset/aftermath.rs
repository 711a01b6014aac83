//! After a reset: the group returns only when it has booted and a reading from after that is clean.

use std::{collections::BTreeMap, ops::ControlFlow, time::Duration};

use super::{Call, Company, End, Flow, Reset, Stage};
use crate::{
    Boot, DeviceId, Devices, Errand, Method, Outcome, Tick, WaitingOn, Work,
    recovery::{
        POLL_PAUSE,
        facts::Need,
        isolation::Mark,
        turn::{Order, Turn},
    },
};

/// Between an out-of-band reset and its rescan, as the driver's makers do it.
const RESCAN_AFTER: Duration = Duration::from_secs(3);
/// Just after the call, a device may still say that it is up.
const BOOT_POLL_AFTER: Duration = Duration::from_secs(1);
const THIRD_PARTY_PAUSE: Duration = Duration::from_secs(10);
/// For a driver's list to catch up with the boot, and for what happened only once to lapse.
const CLEAN_WITHIN: Duration = Duration::from_secs(10);

impl Reset {
    fn awaited(&self) -> Devices {
        &self.group - &self.absentees
    }

    /// How far each awaited device has come, in the pass that brings the answer.
    fn poll_boot(&mut self, turn: &mut Turn, pause: Duration) -> Option<BTreeMap<DeviceId, Boot>> {
        let awaited = self.awaited();
        let ask = || Work::Errand(Errand::CheckBoot(awaited.clone()));
        let answers = match self.inquiry.poll(turn, &self.culprit, pause, ask)? {
            Outcome::Booted(answers) => answers,
            _ => BTreeMap::new(),
        };
        Some(
            awaited
                .iter()
                .map(|id| (id.clone(), answers.get(id).copied().unwrap_or(Boot::Pending)))
                .collect(),
        )
    }

    pub(super) fn await_third_party(&mut self, turn: &mut Turn, since: Tick) -> Flow {
        let call = Call { at: turn.now, is_certain: true };
        if turn.has_passed(turn.waits().third_party, since) {
            return self.enter(turn, Stage::Rescanning(call));
        }
        if turn.need(&self.group) == Need::None
            && let Some(boots) = self.poll_boot(turn, THIRD_PARTY_PAUSE)
            && boots.values().all(|boot| *boot != Boot::Pending)
        {
            return self.enter(turn, Stage::Checking { call, since: turn.now });
        }
        ControlFlow::Continue(WaitingOn::Reset(Method::ThirdParty))
    }

    pub(super) fn rescan(&mut self, turn: &mut Turn, call: Call) -> Flow {
        let ask = || Work::Errand(Errand::Rescan(self.culprit.clone()));
        let is_due = turn.has_passed(RESCAN_AFTER, call.at);
        match is_due.then(|| self.inquiry.poll(turn, &self.culprit, POLL_PAUSE, ask)).flatten() {
            None => ControlFlow::Continue(WaitingOn::Reset(self.method().unwrap_or(Method::OutOfBand))),
            // A rescan that failed, or that an earlier run had done already, shows in the boot.
            Some(_) => self.enter(turn, Stage::Booting(Call { at: turn.now, ..call })),
        }
    }

    pub(super) fn await_boot(&mut self, turn: &mut Turn, call: Call, company: &Company) -> Flow {
        let until = call.at.plus(turn.waits().boot);
        let is_due = turn.has_passed(BOOT_POLL_AFTER, call.at);
        let Some(mut boots) = is_due.then(|| self.poll_boot(turn, POLL_PAUSE)).flatten() else {
            return ControlFlow::Continue(WaitingOn::Boot { until });
        };
        let wanted = if company.needs_network { Boot::Ready } else { Boot::NoNetwork };
        boots.retain(|_, boot| *boot < wanted);
        if !boots.is_empty() && turn.now < until {
            return ControlFlow::Continue(WaitingOn::Boot { until });
        }
        // A network that stays down fails the job, but another reset would not bring it up.
        self.lacks_network = !boots.is_empty();
        boots.retain(|_, boot| *boot == Boot::Pending);
        self.is_unbooted = !boots.is_empty();
        if boots.is_empty() {
            return self.enter(turn, Stage::Checking { call, since: turn.now });
        }
        self.lacks_network = false;
        self.suspects.extend(boots.into_keys());
        let waited = humantime::format_duration(turn.waits().boot);
        self.try_next_method(turn, format!("the group did not boot within {waited}"))
    }

    pub(super) fn check(&mut self, turn: &mut Turn, call: Call, since: Tick) -> Flow {
        let Some(before) = self.reread_after else {
            if self.inquiry.poll(turn, &self.culprit, POLL_PAUSE, || Work::Reread).is_some() {
                self.reread_after = Some(turn.readings_of(&self.culprit));
                self.stage = Stage::Checking { call, since: turn.now };
            }
            return ControlFlow::Continue(WaitingOn::Check);
        };
        let is_forgotten = !turn.facts.contains_key(&self.culprit);
        if !is_forgotten && !turn.has_read_since(&self.culprit, before) {
            let is_late = turn.has_passed(CLEAN_WITHIN, since);
            return ControlFlow::Continue(if is_late { WaitingOn::Data } else { WaitingOn::Check });
        }

        let awaited = self.awaited();
        let (mut unreadable, mut uncured) = (Devices::new(), Devices::new());
        for (id, facts) in turn.facts_of(&awaited) {
            if !facts.is_readable {
                unreadable.insert(id.clone());
            } else if facts.curable().next().is_some() {
                // What ends by a reset is ended only by one that is known to have happened.
                turn.out.orders.extend(call.is_certain.then(|| Order::WasReset(id.clone(), call.at)));
                // A neighbour's new fault starts a recovery of its own.
                uncured.extend(self.suspects.contains(id).then(|| id.clone()));
            }
        }
        if unreadable.is_empty() && uncured.is_empty() {
            turn.out
                .orders
                .extend(self.suspects.iter().map(|id| Order::Unmark(id.clone(), Mark::RepairFailed)));
            return ControlFlow::Break(End::Returned);
        }
        if !turn.has_passed(CLEAN_WITHIN, since) {
            return ControlFlow::Continue(WaitingOn::Check);
        }
        if !unreadable.is_empty() && !turn.has_passed(turn.waits().boot, call.at) {
            return self.enter(turn, Stage::Booting(call));
        }
        if !call.is_certain {
            return self.try_again(turn, "it was cut short, and the fault stands".to_owned());
        }
        let cause = if uncured.is_empty() {
            "it gives no data after the reset"
        } else {
            "the fault stands after the reset"
        };
        self.suspects = &unreadable | &uncured;
        ControlFlow::Break(End::GaveUp(cause.to_owned()))
    }
}
