//! Nobody is evicted without a true cause, a fence, a stored intent and a budget.

use std::collections::BTreeSet;

use chipmedic_core::{HolderId, Level, Mark, Milestone, Snapshot};

use super::{
    super::{
        agent::Command,
        chips::{CHIPS, Chip, Chips},
        claims::Claims,
        context::{Time, millis},
    },
    Kept, Observation, Scene, Verdict,
    causes::Causes,
    milestone, views,
};

#[derive(Default)]
pub struct Evictions {
    tally: Kept<Tally>,
}

#[derive(Clone, Default)]
struct Tally {
    named: BTreeSet<String>,
    /// The groups that have lost a holder since they were last fenced.
    emptied: Chips,
    /// When each chip's own faults cost its group's holders their place.
    rounds: [Vec<Time>; CHIPS],
}

impl Evictions {
    pub fn emptied(&self) -> Chips {
        self.tally.now.emptied
    }

    pub fn check(&mut self, scene: &Scene, causes: &Causes, seen: Observation) -> Verdict {
        self.tally.follow(seen);
        match seen {
            Observation::Commanded(Command::Release, chip) => self.tally.now.rounds[chip].clear(),
            Observation::Happened(what) => match milestone(what) {
                Some((Some(chip), Milestone::Fenced)) => {
                    self.tally.now.emptied = self.emptied() - scene.setup.ring_of(chip);
                }
                Some((chip, Milestone::Evicting { holder })) => {
                    self.tally.now.named.insert(holder.clone());
                    chip.map_or(Ok(()), |chip| self.count_round(scene, causes, chip))?;
                }
                _ => {}
            },
            Observation::Published(snapshot) => {
                for id in &snapshot.recovery.evictions {
                    let is_stored = self.tally.stored.named.contains(id.as_str());
                    ensure!(is_stored && !scene.agent.told.store_is_failing, "{id} is evicted unstored");
                    let pod = scene.cluster.pods.iter().find(|pod| pod.id == *id);
                    ensure!(pod.is_none_or(|pod| pod.is_evictable), "{id} is not ours to evict");
                    ensure!(!Claims::is_no_pod(id), "{id} is evicted, though it is no job's pod");
                    match snapshot.recovery.reboot {
                        Some(_) => is_due_in_drain(scene, causes, snapshot, id)?,
                        None => is_due_for_reset(scene, causes, snapshot, id)?,
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn count_round(&mut self, scene: &Scene, causes: &Causes, culprit: Chip) -> Verdict {
        let (snapshot, ring) = (scene.agent.node.snapshot(), scene.setup.ring_of(culprit));
        if snapshot.recovery.reboot.is_some() || self.emptied().meets(ring) {
            return Ok(());
        }
        let (tally, policy) = (&mut self.tally.now, scene.setup.recovery());
        tally.emptied = tally.emptied | ring;
        let culprits = causes.confirmed(scene, &snapshot, Level::Reset) & ring;
        let used = |chip: Chip| {
            tally.rounds[chip].iter().filter(|at| scene.now - **at < millis(policy.window)).count()
        };
        let is_within =
            culprits.is_empty() || culprits.iter().any(|chip| used(chip) < policy.attempts.into());
        ensure!(is_within, "{culprits:?} evicts once more than its budget allows");
        for (chip, view) in views(&snapshot).filter(|(chip, _)| culprits.has(*chip)) {
            if view.marks().all(|mark| mark != Mark::ResetAsked) {
                tally.rounds[chip].push(scene.now);
            }
        }
        Ok(())
    }
}

fn is_due_in_drain(scene: &Scene, causes: &Causes, snapshot: &Snapshot, id: &HolderId) -> Verdict {
    ensure!(scene.cluster.is_cordoned, "{id} is drained before the cordon");
    let offered = scene.agent.plugin.offered;
    ensure!(offered.is_empty(), "{id} is drained while Allocate still grants {offered:?}");
    ensure!(!causes.confirmed(scene, snapshot, Level::Reboot).is_empty(), "{id} is drained without a cause");
    Ok(())
}

fn is_due_for_reset(scene: &Scene, causes: &Causes, snapshot: &Snapshot, id: &HolderId) -> Verdict {
    ensure!(scene.setup.evicts, "{id} is evicted where holders are only waited for");
    let holders = &scene.agent.told.allocations.holders;
    let held = holders.iter().find(|it| it.id == *id).map_or(Chips::NONE, |it| Chips::of(&it.devices));
    let culprits = causes.confirmed(scene, snapshot, Level::Reset);
    let mut rings: Vec<Chips> =
        scene.setup.rings.iter().copied().filter(|ring| ring.meets(held) && ring.meets(culprits)).collect();
    ensure!(!rings.is_empty(), "{id} is evicted, but no group of its own has a sure fault that stops jobs");
    let is_fenced = |ring: &Chips| {
        let has_fence = snapshot.recovery.fences.iter().any(|it| scene.agent.plugin.fences.contains(it));
        has_fence && !scene.agent.plugin.offered.meets(*ring)
    };
    rings.retain(is_fenced);
    ensure!(!rings.is_empty(), "{id} is evicted before the fence");
    rings.retain(|ring| holders.iter().all(|it| it.is_evictable || !Chips::of(&it.devices).meets(*ring)));
    ensure!(!rings.is_empty(), "{id} is evicted in vain, since another holder stays");
    Ok(())
}
