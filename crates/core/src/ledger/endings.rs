//! Every way in which a report ends.

use std::{collections::BTreeSet, time::Duration};

use super::{Change, Context, Key, Ledger, Silence, escalation};
use crate::{
    EndReason, Ending, EscalationKind, Grade, Level, Persistence, Report, SourceName, Subject, Tick,
};

/// How long a condition stands that was over as soon as it was reported.
const BLIP: Duration = Duration::from_secs(5);

pub(super) fn of(grade: &Grade, persistence: Persistence) -> Ending {
    match (grade.ends, persistence) {
        // A source forgets a latched finding when it restarts, and that is not the reboot that was asked for.
        (Ending::Clears, Persistence::Latched) if grade.level == Level::Reboot => Ending::Reboot,
        (Ending::Clears, Persistence::Momentary) => Ending::Quiet(BLIP),
        (ends, _) => ends,
    }
}

impl Ledger {
    /// Ends the reports that `select` picks, and with them the faults that have no other.
    pub(super) fn end(
        &mut self,
        reason: EndReason,
        select: impl Fn(&Subject, &Report) -> bool,
    ) -> Vec<Change> {
        let mut changes = Vec::new();
        for entry in &mut self.entries {
            if !entry.reports.iter().any(|report| select(&entry.subject, report)) {
                continue;
            }
            self.touched = true;
            let before = entry.clone();
            entry.reports.retain(|report| !select(&before.subject, report));
            if entry.reports.is_empty() {
                changes.push(Change::Ended(before, reason));
            } else if entry.is_news_since(&before) {
                changes.push(Change::Regraded(entry.clone()));
            }
        }
        self.entries.retain(|entry| !entry.reports.is_empty());
        changes
    }

    /// Acts on what a look did not find.
    pub(super) fn miss(&mut self, cx: Context, silence: impl Fn(&Key) -> Silence) -> Vec<Change> {
        let mut cleared = BTreeSet::new();
        let mut resets: Vec<(Key, Tick)> = Vec::new();
        for entry in &mut self.entries {
            let entry_last_seen =
                entry.reports.iter().map(|report| report.last_seen).max().unwrap_or_default();
            for report in &mut entry.reports {
                let key = Key::of(&entry.subject, report);
                let latched = report.persistence == Persistence::Latched;
                match silence(&key) {
                    Silence::Unknown => continue,
                    Silence::Absent if latched => continue,
                    Silence::Absent | Silence::AbsentAndClean => {}
                }
                let grade = cx.grade(&report.claim);
                let absent_for = cx.now.tick.since(*report.absent_since.get_or_insert(cx.now.tick));
                if absent_for < self.damping.hold(&key, &grade) {
                    continue;
                }
                let forgotten =
                    latched && report.ends == Ending::Reset && cx.policy.restart_is_reset(&key.source);
                if forgotten || (grade.proves_reset && !latched) {
                    resets.push((key.clone(), entry_last_seen));
                }
                if report.ends == Ending::Clears {
                    cleared.insert(key);
                }
            }
        }
        let echoes = self.echoes.len();
        self.echoes.retain(|key| silence(key) == Silence::Unknown);
        self.touched |= self.echoes.len() != echoes;

        let mut changes = Vec::new();
        for (witness, not_before) in resets {
            // The reset came after the witness was last seen. What happened later may have come after it.
            changes.extend(self.end(EndReason::Reset, |subject, report| {
                let cured = report.ends == Ending::Reset && !report.is_still_found();
                let is_witness = witness.names(subject, report) && cleared.contains(&witness);
                *subject == witness.subject && (is_witness || (cured && report.last_seen <= not_before))
            }));
        }
        if !cleared.is_empty() {
            changes.extend(
                self.end(EndReason::Cleared, |subject, report| cleared.contains(&Key::of(subject, report))),
            );
        }
        changes
    }

    /// Ends the occurrences that wait for a reset on a device that reads clean, if they are long past or
    /// came before `reset_after`, and nothing else of their fault stands.
    pub fn reads_clean(&mut self, subject: &Subject, reset_after: Option<Tick>) -> Vec<Change> {
        let mut changes = Vec::new();
        for reason in [EndReason::Stale, EndReason::Reset] {
            let is_over = |report: &Report| {
                let by_reset = reset_after.is_some_and(|tick| report.last_seen <= tick);
                report.persistence == Persistence::Momentary
                    && report.ends == Ending::Reset
                    && if reason == EndReason::Stale { report.unconfirmed } else { by_reset }
            };
            let over = self
                .entries
                .iter()
                .filter(|entry| entry.subject == *subject && entry.reports.iter().all(is_over));
            let keys: Vec<Key> =
                over.flat_map(|entry| &entry.reports).map(|report| Key::of(subject, report)).collect();
            changes.extend(
                self.end(reason, |subject, report| keys.iter().any(|key| key.names(subject, report))),
            );
        }
        changes
    }

    pub fn retract(&mut self, key: &Key) -> Vec<Change> {
        // Other sources saw the same occurrence, but cannot see its end.
        self.end(EndReason::Cleared, |subject, report| {
            *subject == key.subject
                && report.claim.code == key.code
                && report.persistence == Persistence::Momentary
                && report.escalation.is_none()
        })
    }

    /// Ends what has been quiet for long enough. A source that cannot hear knows of no quiet.
    pub fn expire(&mut self, now: Tick, can_hear: impl Fn(&SourceName) -> bool) -> Vec<Change> {
        self.renew_escalations(now);
        let entries = &self.entries;
        self.damping.prune(now, |key| {
            entries.iter().any(|e| e.reports.iter().any(|report| key.names(&e.subject, report)))
        });
        self.end(EndReason::Quiet, |_, report| {
            // An escalation that needs no quiet must still wait for its cause to go.
            let least = if report.escalation.is_some() { Duration::from_millis(1) } else { Duration::ZERO };
            matches!(report.ends, Ending::Quiet(quiet) if now.since(report.last_seen) >= quiet.max(least))
                && !report.is_still_found()
                && can_hear(&report.source)
        })
    }

    /// Conditions outlast a reboot until their source has looked again.
    pub fn reboot(&mut self) -> Vec<Change> {
        self.echoes.clear();
        let reports = self.entries.iter_mut().flat_map(|entry| &mut entry.reports);
        reports.for_each(|report| report.unconfirmed = report.ends == Ending::Clears);
        self.end(EndReason::Reboot, |_, report| match report.ends {
            Ending::Person => false,
            // A reboot mends nothing that has come back again and again.
            _ if report.escalation.is_some_and(|escalation| escalation.kind == EscalationKind::Repeating) => {
                false
            }
            Ending::Clears => report.persistence != Persistence::Condition,
            Ending::Quiet(_) | Ending::Reset | Ending::Reboot => true,
        })
    }

    pub fn end_all_of(&mut self, subject: &Subject, reason: EndReason) -> Vec<Change> {
        self.damping.stop_waiting(|key| key.subject == *subject);
        self.forget_tracks(subject);
        self.end(reason, |other, _| other == subject)
    }

    /// Brings stored faults into line with today's catalog.
    pub fn regrade(&mut self, cx: Context) -> Vec<Change> {
        let rule = |report: &Report| {
            report.escalation.map(|by| escalation::terms(&cx.grade(&report.claim), by.kind))
        };
        let mut changes = self.end(EndReason::Ignored, |_, report| {
            cx.grade(&report.claim).ignore || rule(report) == Some(None)
        });
        for entry in &mut self.entries {
            let level_before = entry.level();
            for report in &mut entry.reports {
                let grade = cx.grade(&report.claim);
                let (level, ends, manual) =
                    rule(report).flatten().unwrap_or((grade.level, of(&grade, report.persistence), false));
                (report.level, report.aspect, report.ends) = (level, grade.aspect, ends);
                report.escalation.iter_mut().for_each(|escalation| escalation.manual = manual);
            }
            if entry.level() != level_before {
                changes.push(Change::Regraded(entry.clone()));
            }
        }
        changes
    }
}
