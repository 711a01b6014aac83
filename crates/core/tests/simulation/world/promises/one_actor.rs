//! Promise 6, as far as the core goes: it acts only within its scope.

use chipmedic_core::{Progress, Scope};

use super::{Observation, Scene, Verdict};

pub fn check(scene: &Scene, seen: Observation) -> Verdict {
    let scope = scene.setup.recovery().scope;
    match seen {
        Observation::Issued(..) | Observation::Called(_) => {
            ensure!(scope != Scope::Rehearsal, "a reset in a rehearsal");
        }
        Observation::Published(snapshot) => {
            let recovery = &snapshot.recovery;
            ensure!(
                scope != Scope::Rehearsal || recovery.handed_over.is_empty(),
                "a hand-over in a rehearsal"
            );
            let disrupts = !recovery.evictions.is_empty()
                || recovery.pauses_clients
                || recovery.reboot.is_some_and(|it| it.is_asked);
            ensure!(
                scope != Scope::Rehearsal || !disrupts,
                "an eviction, a pause or a reboot in a rehearsal"
            );
            let asks = recovery.notices.iter().any(|notice| notice.progress == Progress::Unrecovered);
            ensure!(scope == Scope::Jobs || !asks, "a job is asked to stop in the scope {scope:?}");
        }
        _ => {}
    }
    Ok(())
}
