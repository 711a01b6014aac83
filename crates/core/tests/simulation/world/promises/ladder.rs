//! Promise 3, under a job: the ladder is climbed rung by rung, ends in time, and ends truthfully.

use std::collections::BTreeMap;

use chipmedic_core::{Fault, Level, Mark, Milestone, Notice, Progress, RecoveryId, Snapshot, Step, Waits};

use super::{
    super::{
        chips::Chips,
        context::{Time, millis},
    },
    Observation, Scene, Verdict, grounds, milestone, views,
};

#[derive(Default)]
pub struct Ladder {
    /// What each holder was last asked, and when.
    asked: BTreeMap<String, (Step, Time)>,
    opened_at: BTreeMap<RecoveryId, Time>,
}

fn deadline(waits: Waits) -> Time {
    let twice = waits.drain + waits.boot;
    600_000 + millis(twice * 2 + waits.retry + waits.self_healing + waits.settle + waits.launcher)
}

impl Ladder {
    pub fn check(&mut self, scene: &Scene, seen: Observation) -> Verdict {
        match seen {
            Observation::Started(snapshot, _) => {
                let open =
                    || snapshot.recovery.notices.iter().filter(|it| it.progress == Progress::Unrecovered);
                self.asked = open().map(|notice| (notice.holder.to_string(), (notice.step, 0))).collect();
                self.opened_at.retain(|id, _| open().any(|notice| notice.recovery == *id));
            }
            Observation::Happened(what) => match milestone(what) {
                Some((_, Milestone::JobAsked { holder, step })) => self.climb(scene, holder, *step)?,
                Some((_, Milestone::JobRecovered { holder, .. } | Milestone::JobFailed { holder, .. })) => {
                    self.asked.remove(holder);
                }
                _ => {}
            },
            Observation::Published(snapshot) => {
                for notice in &snapshot.recovery.notices {
                    match notice.progress {
                        Progress::Unrecovered => {
                            let age = scene.now - *self.opened_at.entry(notice.recovery).or_insert(scene.now);
                            let is_in_time = age <= deadline(scene.setup.recovery().waits) + 1000;
                            ensure!(is_in_time, "{} has been unrecovered for {age} ms", notice.holder);
                        }
                        Progress::Recovered => is_recovered(scene, snapshot, notice)?,
                        Progress::Failed => {}
                    }
                    ensure!(!notice.ranks.is_empty(), "a notice to {} names no chip", notice.holder);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn climb(&mut self, scene: &Scene, holder: &str, step: Step) -> Verdict {
        let Some((last, since)) = self.asked.get(holder).copied().filter(|(last, _)| *last != step) else {
            self.asked.entry(holder.to_owned()).or_insert((step, scene.now));
            return Ok(());
        };
        self.asked.insert(holder.to_owned(), (step, scene.now));
        ensure!(step > last, "{holder} was sent down from {last:?} to {step:?}");
        let pod = scene.cluster.pods.iter().find(|pod| pod.id.as_str() == holder);
        let chips = pod.map_or(Chips::ALL, |pod| pod.chips);
        let snapshot = scene.agent.node.snapshot();
        let reports =
            views(&snapshot).filter(|(chip, _)| chips.has(*chip)).flat_map(|(_, view)| grounds(view));
        let least = if step == Step::Restart { Level::Restart } else { Level::ResetIdle };
        if reports.map(|report| report.level).max() >= Some(least) {
            return Ok(());
        }
        ensure!(
            (last, step) != (Step::Retry, Step::Reset),
            "{holder} skipped the restart without a worse fault"
        );
        let waits = scene.setup.recovery().waits;
        let wait = if last == Step::Retry { waits.retry } else { waits.self_healing };
        ensure!(scene.now - since >= millis(wait), "{holder} left {last:?} before its time");
        ensure!(scene.agent.told.sees_chips(), "{holder} was sent up to {step:?} on blind data");
        Ok(())
    }
}

fn is_recovered(scene: &Scene, snapshot: &Snapshot, notice: &Notice) -> Verdict {
    let Some(pod) = scene.cluster.pods.iter().find(|pod| pod.id == notice.holder) else { return Ok(()) };
    let chips = Chips::of(notice.ranks.iter().map(|it| &it.device)) | pod.first_chips;
    for (chip, view) in views(snapshot).filter(|(chip, _)| chips.has(*chip)) {
        // An operator's reset is no fault of the job's: it waits for the job to end.
        let is_fault = |fault: &&Fault| Mark::of(&fault.code) != Some(Mark::ResetAsked);
        let mut reports = view.faults.iter().filter(is_fault).flat_map(|fault| &fault.reports);
        ensure!(
            !reports.any(|it| it.aspect.can_withdraw() && it.level.effects().withdrawn),
            "{} is told recovered while npu{chip} has a fault",
            notice.holder
        );
    }
    Ok(())
}
