//! Only a cordoned, empty node with a true cause is rebooted, and only so often.

use chipmedic_core::{EventDetail, Level, Mark, Milestone, Snapshot};

use super::{
    super::{
        agent::Command,
        chips::Chips,
        context::{Time, millis},
        hardware::Presence,
        sources::Source,
    },
    Kept, Observation, Scene, Verdict,
    causes::Causes,
    milestone, views,
};

#[derive(Default)]
pub struct Reboots {
    tally: Kept<Tally>,
}

#[derive(Clone, Default)]
struct Tally {
    /// When the present drain began, until it has cost a pod or been handed over.
    harmless_since: Option<Time>,
    /// When those began that did, since the last release.
    rounds: Vec<Time>,
    rounds_ever: usize,
    is_handed_over: bool,
}

impl Reboots {
    pub fn check(&mut self, scene: &Scene, causes: &Causes, seen: Observation) -> Verdict {
        self.tally.follow(seen);
        let (tally, allowed) = (&mut self.tally.now, scene.setup.recovery().reboots);
        match seen {
            Observation::Commanded(Command::Release, _) => {
                (tally.rounds, tally.harmless_since) = (Vec::new(), None)
            }
            Observation::Happened(EventDetail::Raised(fault))
                if Mark::of(&fault.code) == Some(Mark::BudgetSpent) && fault.message.contains("reboot") =>
            {
                let is_spent = allowed.is_some_and(|it| tally.rounds_ever >= it.attempts.into());
                ensure!(is_spent, "a chip is isolated after only {} reboots", tally.rounds_ever);
            }
            Observation::Happened(what) => match milestone(what) {
                Some((_, Milestone::Draining)) => {
                    let Some(allowed) = allowed else {
                        return Err("a drain where reboots are off".to_owned());
                    };
                    let used =
                        tally.rounds.iter().filter(|at| scene.now - **at < millis(allowed.window)).count();
                    ensure!(used < allowed.attempts.into(), "a drain after {used} others");
                    has_cause(scene, causes, &scene.agent.node.snapshot())?;
                    (tally.harmless_since, tally.is_handed_over) = (Some(scene.now), false);
                }
                Some((_, Milestone::Evicting { .. }))
                    if scene.agent.node.snapshot().recovery.reboot.is_some() =>
                {
                    tally.count();
                }
                Some((
                    _,
                    Milestone::RebootCalledOff { .. } | Milestone::GaveUp { .. } | Milestone::Returned { .. },
                )) => {
                    tally.harmless_since = None;
                }
                Some((_, Milestone::Rebooting)) => {
                    let snapshot = scene.agent.node.snapshot();
                    has_cause(scene, causes, &snapshot)?;
                    was_seen_idle(scene, &snapshot)?;
                    tally.count();
                    tally.is_handed_over = true;
                }
                _ => {}
            },
            Observation::Published(snapshot) if snapshot.recovery.reboot.is_some_and(|it| it.is_asked) => {
                let is_stored = self.tally.stored.is_handed_over && !scene.agent.told.store_is_failing;
                ensure!(is_stored, "a reboot is asked for unstored");
                is_drained(scene.setup.is_fenced(), scene.cluster)?;
            }
            _ => {}
        }
        Ok(())
    }
}

impl Tally {
    fn count(&mut self) {
        self.rounds.extend(self.harmless_since.take());
        self.rounds_ever += 1;
    }
}

pub fn is_drained(is_fenced: bool, cluster: &super::Cluster) -> Verdict {
    ensure!(!is_fenced || cluster.is_cordoned, "a reboot of a node that is not cordoned");
    ensure!(!is_fenced || cluster.pods.is_empty(), "a reboot under {}", cluster.pods[0].id);
    Ok(())
}

fn has_cause(scene: &Scene, causes: &Causes, snapshot: &Snapshot) -> Verdict {
    ensure!(!causes.confirmed(scene, snapshot, Level::Reboot).is_empty(), "no sure fault asks for a reboot");
    Ok(())
}

fn was_seen_idle(scene: &Scene, snapshot: &Snapshot) -> Verdict {
    let told = &scene.agent.told;
    let Some(look) = told.last_look else { return Err("a reboot without a look".to_owned()) };
    let unlisted = Chips::ALL.filter(|chip| {
        let mut readings = Source::LISTERS.into_iter().filter_map(|source| told.reading(source));
        readings.any(|(driver_view, _)| {
            matches!(driver_view[chip].presence, Presence::Unlisted | Presence::OffBus)
        })
    });
    let gone = look.unanswered & (told.off_bus | unlisted);
    let listed: Chips = views(snapshot).filter(|(_, it)| it.listed_this_boot).map(|(chip, _)| chip).collect();
    ensure!(look.asked.covers(listed), "the last look before the reboot left out {:?}", listed - look.asked);
    let in_doubt = ((look.busy | look.unanswered) & look.asked) - gone;
    ensure!(in_doubt.is_empty(), "a reboot although {in_doubt:?} was not seen idle");
    let unfenced = Chips::ALL.filter(|chip| scene.agent.plugin.offered_at[chip] >= look.at);
    ensure!(unfenced.is_empty() || !scene.setup.is_fenced(), "the last look came before the fence");
    Ok(())
}
