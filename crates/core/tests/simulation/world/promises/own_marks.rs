//! Promise 7, as far as the core goes: only a person ends a person's isolation, or a spent budget.

use chipmedic_core::{EndReason, EventDetail, Mark};

use super::{
    super::{agent::Command, chips::Chips},
    Observation, Scene, Verdict, views,
};

#[derive(Default)]
pub struct OwnMarks {
    isolated: Chips,
    /// A command that never reached the store does not outlive a crash.
    stored: Chips,
}

impl OwnMarks {
    pub fn check(&mut self, _: &Scene, seen: Observation) -> Verdict {
        match seen {
            Observation::Commanded(Command::Isolate, chip) => {
                self.isolated = self.isolated | Chips::one(chip)
            }
            Observation::Commanded(Command::Release, chip) => {
                self.isolated = self.isolated - Chips::one(chip)
            }
            Observation::Stored(_) => self.stored = self.isolated,
            Observation::Started(..) => self.isolated = self.stored,
            Observation::Happened(EventDetail::Ended { fault, reason }) => {
                let is_for_a_person =
                    matches!(Mark::of(&fault.code), Some(Mark::Isolated | Mark::BudgetSpent));
                ensure!(
                    !is_for_a_person || *reason == EndReason::Released,
                    "{} ended by {reason:?}",
                    fault.code
                );
            }
            Observation::Published(snapshot) => {
                let kept_out = views(snapshot).filter(|(_, view)| {
                    !view.is_schedulable() && view.marks().any(|mark| mark == Mark::Isolated)
                });
                let kept_out: Chips = kept_out.map(|(chip, _)| chip).collect();
                ensure!(
                    kept_out == self.isolated,
                    "a person isolated {:?}, but {kept_out:?} is",
                    self.isolated
                );
            }
            _ => {}
        }
        Ok(())
    }
}
