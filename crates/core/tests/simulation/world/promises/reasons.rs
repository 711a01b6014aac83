//! Promise 3, the waits: whatever is out of service says what it waits for, and that is so.

use chipmedic_core::{Care, DeviceView, Level, Mark, Scope, Snapshot, WaitingOn};

use super::{
    super::{
        chips::{self, Chip, Chips},
        kinds::Kind,
        sources::Source,
    },
    Observation, Scene, Verdict, grounds, views,
};

pub fn check(scene: &Scene, seen: Observation) -> Verdict {
    let Observation::Published(snapshot) = seen else { return Ok(()) };
    for (chip, view) in views(snapshot) {
        match &view.waiting_on {
            None => {
                ensure!(view.is_schedulable(), "npu{chip} is out of service and waits for nothing");
            }
            Some(on) => {
                ensure!(is_true(scene, snapshot, chip, view, on), "npu{chip} does not truly wait on {on:?}");
            }
        }
    }
    Ok(())
}

fn is_true(scene: &Scene, snapshot: &Snapshot, chip: Chip, view: &DeviceView, on: &WaitingOn) -> bool {
    let (told, ring) = (&scene.agent.told, scene.setup.ring_of(chip));
    let (scope, is_in_recovery) = (scene.setup.recovery().scope, view.care >= Some(Care::Fenced));
    match on {
        WaitingOn::Clients { .. }
        | WaitingOn::Eviction(_)
        | WaitingOn::Refusal { .. }
        | WaitingOn::Brake(_) => false,
        WaitingOn::Holders(names) => {
            let holders = told.holdings.holders.iter().filter(|it| Chips::of(&it.devices).meets(ring));
            !names.is_empty() && names.iter().all(|name| holders.clone().any(|it| it.name == *name))
        }
        WaitingOn::Processes { device, .. } => told.ever_busy.has(chips::with_id(device)),
        WaitingOn::UnknownUse { device, .. } => is_in_recovery || ring.has(chips::with_id(device)),
        WaitingOn::Data => is_in_recovery || !told.has_groups || !has_just_read_faulty(scene, chip, view),
        WaitingOn::Holdings => !told.holdings.is_complete,
        WaitingOn::Fence => {
            scene.setup.is_fenced() && !told.holdings.fences.is_superset(&snapshot.recovery.fences)
        }
        WaitingOn::Store => told.store_is_failing,
        WaitingOn::Notice => view.care == Some(Care::Tolerated),
        WaitingOn::Clearing { until } | WaitingOn::Settling { until } => *until > snapshot.tick,
        WaitingOn::Turn => scope != Scope::Rehearsal && (is_in_recovery || !scene.agent.is_out_of_errands()),
        WaitingOn::Reset(method) => is_in_recovery && scene.setup.methods.contains(method),
        WaitingOn::Boot { .. } | WaitingOn::Check => is_in_recovery,
        WaitingOn::Reboot => grounds(view).any(|report| report.level == Level::Reboot),
        WaitingOn::Mode => scope == Scope::Rehearsal,
        WaitingOn::Means => ring.is_empty() || view.group.is_empty(),
        WaitingOn::Repair => view.marks().any(|mark| mark == Mark::RepairFailed),
        // The simulated driver has none.
        WaitingOn::Objection(_) => false,
        WaitingOn::Person => grounds(view).any(|report| report.level.effects().needs_person),
    }
}

fn has_just_read_faulty(scene: &Scene, chip: Chip, view: &DeviceView) -> bool {
    let told = &scene.agent.told;
    let Some((picture, _)) = told.reading.filter(|(_, at)| *at == scene.now) else { return false };
    let mut curable = grounds(view).filter(|report| report.level.is_curable_by_reset());
    told.sees(Source::Driver)
        && curable
            .any(|report| Kind::of(&report.claim.code).is_some_and(|kind| picture[chip].kinds.has(kind)))
}
