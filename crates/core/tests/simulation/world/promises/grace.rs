//! Nobody is evicted sooner than its policy allows, nor while a neighbour's policy holds the repair up.

use std::collections::BTreeMap;

use chipmedic_core::{DeviceView, Holder, Level, Milestone, Scope, Snapshot, WaitingOn};

use super::{
    super::{chips::Chips, context::Time, policies::Terms},
    Kept, Observation, Scene, Verdict,
    causes::{Causes, on_record},
    grounds, milestone, views,
};

#[derive(Default)]
pub struct Grace {
    /// When each holder was given its notice.
    given: Kept<BTreeMap<String, Time>>,
    /// The chips that each notice was given for, while they have stayed faulty.
    causes: Kept<BTreeMap<String, Chips>>,
}

fn listed<'a>(scene: &Scene<'a>) -> impl Iterator<Item = &'a Holder> + Clone {
    let told = &scene.agent.told;
    told.allocations.holders.iter().chain(told.drain.iter().flat_map(|(_, pods)| pods))
}

pub fn may_stay(scene: &Scene, name: &str) -> bool {
    let stays = |it: &Holder| matches!(Terms::of(&it.protection), Terms::AsksNever | Terms::DoNotDisrupt);
    listed(scene).any(|it| it.name == name && stays(it))
}

/// Whether a sound chip is out because a faulty one waits for a notice, or for its turn just after that.
pub fn is_kept_for_notice(snapshot: &Snapshot, view: &DeviceView) -> bool {
    matches!(view.waiting_on, Some(WaitingOn::Grace { .. } | WaitingOn::Turn | WaitingOn::Brake(_)))
        && grounds(view).next().is_none()
        && views(snapshot).any(|(_, it)| grounds(it).any(|report| report.level >= Level::Reset))
}

impl Grace {
    pub fn check(&mut self, scene: &Scene, causes: &Causes, seen: Observation) -> Verdict {
        self.given.follow(seen);
        self.causes.follow(seen);
        match seen {
            Observation::Happened(what) => {
                let snapshot = scene.agent.node.snapshot();
                let is_on = scene.setup.recovery().scope != Scope::Rehearsal;
                let faulty = (on_record(&snapshot, Level::Reset) | on_record(&snapshot, Level::Reboot))
                    .filter(|_| is_on);
                self.causes.now.retain(|_, chips| faulty.covers(*chips));
                match milestone(what) {
                    Some((Some(chip), Milestone::NoticeGiven { holder, .. })) => {
                        let is_anew = self.causes.now.insert(holder.clone(), Chips::one(chip)).is_some();
                        let is_gone = scene.cluster.pods.iter().all(|pod| pod.id.as_str() != holder);
                        ensure!(!is_anew || is_gone, "the notice of {holder} is started anew");
                        self.given.now.insert(holder.clone(), scene.now);
                    }
                    Some((_, Milestone::NoticeWithdrawn { holder })) => {
                        self.given.now.remove(holder);
                        self.causes.now.remove(holder);
                    }
                    _ => {}
                }
            }
            Observation::Started(..) if scene.setup.recovery().scope == Scope::Rehearsal => {
                self.causes.now.clear()
            }
            Observation::Published(snapshot) => return self.are_all_due(scene, causes, snapshot),
            _ => {}
        }
        Ok(())
    }

    fn are_all_due(&self, scene: &Scene, causes: &Causes, snapshot: &Snapshot) -> Verdict {
        if snapshot.recovery.evictions.is_empty() {
            return Ok(());
        }
        let broken = causes.confirmed(scene, snapshot, Level::Reset)
            | causes.confirmed(scene, snapshot, Level::Reboot);
        let held = |holder: &Holder| {
            listed(scene)
                .filter(|it| it.id == holder.id)
                .fold(Chips::NONE, |all, it| all | Chips::of(&it.devices))
        };
        let is_due = |holder: &Holder| match Terms::of(&holder.protection) {
            Terms::AsksNever => false,
            Terms::DoNotDisrupt => held(holder).meets(broken),
            terms => terms.notice().is_none_or(|length| {
                self.given.stored.get(&holder.name).is_some_and(|at| scene.now >= at + length)
            }),
        };
        let holders = &scene.agent.told.allocations.holders;
        for holder in listed(scene).filter(|it| snapshot.recovery.evictions.contains(&it.id)) {
            ensure!(is_due(holder), "{} is evicted early: {:?}", holder.name, holder.protection);
            let is_free =
                |ring: &Chips| holders.iter().all(|it| !Chips::of(&it.devices).meets(*ring) || is_due(it));
            let is_useful = match snapshot.recovery.reboot {
                Some(_) => listed(scene).all(is_due),
                None => scene
                    .setup
                    .rings
                    .iter()
                    .filter(|ring| ring.meets(broken) && ring.meets(held(holder)))
                    .any(is_free),
            };
            ensure!(is_useful, "{} is evicted while another holder may stay", holder.name);
        }
        Ok(())
    }
}
