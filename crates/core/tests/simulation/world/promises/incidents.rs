//! Every withdrawal has one incident, which has its repair's steps, and counts each chip's time out once.

use std::time::Duration;

use chipmedic_core::{Event, Incident, IncidentKind, Journal, Milestone, Snapshot};
use jiff::Timestamp;

use super::{Observation, Scene, Verdict, milestone};

#[derive(Default)]
pub struct Incidents {
    journal: Journal,
    stored: Vec<Incident>,
    /// Comparing every snapshot would take most of the simulation's time.
    settled: Vec<(bool, bool)>,
    has_news: bool,
}

impl Incidents {
    pub fn check(&mut self, scene: &Scene, seen: Observation) -> Verdict {
        let time = Timestamp::UNIX_EPOCH + Duration::from_millis(scene.now);
        match seen {
            Observation::Started(..) => {
                (self.journal, self.has_news) =
                    (Journal::resume(self.journal.last_id(), self.stored.clone()), true);
            }
            Observation::Stored(_) if self.has_news => self.stored = self.journal.open().cloned().collect(),
            Observation::Happened(what) => {
                let mut events = [Event { time, what: what.clone(), incident: None }];
                self.journal.follow(&mut events);
                self.has_news = true;
                let is_drastic = milestone(what).is_some_and(|(_, it)| {
                    matches!(
                        it,
                        Milestone::Resetting { .. } | Milestone::Evicting { .. } | Milestone::Rebooting
                    )
                });
                ensure!(!is_drastic || events[0].incident.is_some(), "no incident has {what:?}");
            }
            Observation::Published(snapshot) => {
                let states =
                    snapshot.devices.iter().map(|it| (it.is_schedulable(), snapshot.has_first_verdict()));
                if std::mem::take(&mut self.has_news) || !states.clone().eq(self.settled.iter().copied()) {
                    self.settled = states.collect();
                    self.journal.settle(snapshot, time);
                    self.journal.take_changed();
                    return self.compare(snapshot);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn compare(&self, snapshot: &Snapshot) -> Verdict {
        for view in &snapshot.devices {
            let (name, id) = (&view.device.name, &view.device.info.id);
            let its = self.journal.open().filter(|it| it.device.iter().any(|it| it.info.id == *id));
            let own = its.filter(|it| it.kind() != IncidentKind::Degraded).count();
            let outages = self.journal.open().flat_map(|it| &it.outages);
            let outages = outages.filter(|it| it.device_id == *id && it.until.is_none()).count();
            ensure!(own <= 1 && outages <= 1, "{name} has {own} incidents and {outages} outages");
            if view.effects.withdrawn {
                ensure!(
                    (own, outages) == (1, 1),
                    "{name} is withdrawn, with {own} incidents and {outages} outages"
                );
            } else if view.is_schedulable() {
                ensure!(outages == 0, "{name} is in service, and counted as out");
                ensure!(
                    own == 0 || !snapshot.has_first_verdict(),
                    "{name} is in service, and its incident is open"
                );
            }
        }
        Ok(())
    }
}
