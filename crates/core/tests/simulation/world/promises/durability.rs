//! Promise 4: a kill at any instant loses nothing, and the first snapshot after it is already right.

use chipmedic_core::{Code, Event, EventDetail, Milestone, Progress, RecoveryId, Scope, Snapshot};

use super::{
    super::{
        chips::{self, CHIPS, Chip, Chips},
        cluster::{Author, Record},
        context::Time,
        outputs,
    },
    Observation, Scene, Verdict, milestone, views,
};

/// What the last snapshot showed while the store worked, whether or not the core had asked for a write.
#[derive(Default)]
pub struct Durability {
    faults: Vec<(Chip, Code)>,
    notices: Vec<RecoveryId>,
    /// Those that have not booted from a reset.
    down: Chips,
    offered: Chips,
    attempts: [usize; CHIPS],
    at: Time,
}

impl Durability {
    pub fn check(&mut self, scene: &Scene, seen: Observation) -> Verdict {
        match seen {
            Observation::Published(snapshot) if !scene.agent.told.store_is_failing => {
                self.remember(scene, snapshot)
            }
            Observation::Started(snapshot, events) => self.compare(scene, snapshot, events)?,
            _ => {}
        }
        Ok(())
    }

    fn remember(&mut self, scene: &Scene, snapshot: &Snapshot) {
        self.faults.clear();
        for (chip, view) in views(snapshot) {
            self.faults.extend(view.faults.iter().map(|fault| (chip, fault.code.clone())));
            self.attempts[chip] = view.attempts;
        }
        self.notices.clear();
        self.notices.extend(snapshot.recovery.notices.iter().map(|notice| notice.recovery));
        self.down = Chips::ALL.filter(|chip| scene.hardware.cards[chip].boots_at > scene.now);
        (self.offered, self.at) = (outputs::schedulable(snapshot), scene.now);
    }

    fn compare(&self, scene: &Scene, first: &Snapshot, events: &[Event]) -> Verdict {
        for (chip, code) in &self.faults {
            let ended = events.iter().filter_map(|event| match &event.what {
                EventDetail::Ended { fault, .. } | EventDetail::Regraded(fault) => Some(fault),
                _ => None,
            });
            let is_kept = first.faults().chain(ended).any(|fault| {
                fault.device.as_ref().map(chips::named) == Some(*chip)
                    && fault.reports.iter().any(|report| report.claim.code == *code)
            });
            ensure!(is_kept, "the restart lost {code} of npu{chip}");
        }
        let is_listed = |id: RecoveryId| first.recovery.notices.iter().any(|notice| notice.recovery == id);
        for id in &self.notices {
            ensure!(is_listed(*id), "the restart lost the notice of {id:?}");
        }
        for record in scene.cluster.records {
            if let Record::Says(entry) = record
                && let (Author::Ours(id), Progress::Unrecovered) = (entry.author, entry.progress)
            {
                ensure!(is_listed(id), "the restart forgot {id:?}, for which a job is waiting");
            }
        }
        let window = scene.setup.recovery().window;
        for (chip, view) in views(first).filter(|_| u128::from(scene.now) < window.as_millis()) {
            ensure!(view.attempts >= self.attempts[chip], "the restart lost attempts of npu{chip}");
        }
        let has_ended = |event: &Event| matches!(milestone(&event.what), Some((_, Milestone::GaveUp { .. })));
        let is_same_run_of_work = scene.booted_at <= self.at
            && scene.setup.recovery().scope != Scope::Rehearsal
            && !events.iter().any(has_ended);
        let early = (outputs::schedulable(first) & self.down) - self.offered;
        ensure!(
            early.is_empty() || !is_same_run_of_work,
            "the restart offers {early:?} in the middle of a reset"
        );
        Ok(())
    }
}
