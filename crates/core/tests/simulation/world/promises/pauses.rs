//! Clients are paused only when they alone stand in a reset's way, and never beyond its call.

use chipmedic_core::{Milestone, SchedulingHold, WaitingOn};

use super::{super::chips::Chips, Observation, Scene, Verdict, milestone, views};

pub fn check(scene: &Scene, seen: Observation) -> Verdict {
    match seen {
        Observation::Happened(what) => {
            let Some((Some(chip), Milestone::PausingClients)) = milestone(what) else { return Ok(()) };
            let (told, ring) = (&scene.agent.told, scene.setup.ring_of(chip));
            let Some(look) = told.last_look else { return Err("a pause without a look".to_owned()) };
            ensure!(look.held.meets(ring), "a pause for {ring:?}, which no client has open");
            let others: Chips = (look.busy | look.held_for_good) & (ring - look.unanswered);
            ensure!(others.is_empty(), "a pause that would not free {others:?}");
            ensure!(!scene.agent.plugin.offered.meets(ring), "a pause before the fence");
        }
        Observation::Published(snapshot) if snapshot.recovery.pauses_clients => {
            ensure!(scene.setup.recovery().can_pause_clients, "a pause that nobody follows");
            let is_before_call = views(snapshot).any(|(_, view)| {
                view.hold >= Some(SchedulingHold::Fenced)
                    && !matches!(view.waiting_on, Some(WaitingOn::Boot { .. } | WaitingOn::Check))
            });
            ensure!(is_before_call, "clients stay paused, though no reset call is to come");
        }
        _ => {}
    }
    Ok(())
}
