//! Promise 1, with several allocators: the silence of one allows no reset, eviction or reboot.

use chipmedic_core::Milestone;

use super::{Observation, Scene, Verdict, milestone};

pub fn check(scene: &Scene, seen: Observation) -> Verdict {
    let Observation::Happened(what) = seen else { return Ok(()) };
    let Some((_, action @ (Milestone::Resetting { .. } | Milestone::Evicting { .. } | Milestone::Rebooting))) =
        milestone(what)
    else {
        return Ok(());
    };
    let mut fences = scene.agent.node.snapshot().recovery.fences;
    // A reboot that begins at the same input takes the eviction over, and ends the reset with its fence.
    if matches!(action, Milestone::Evicting { .. }) {
        fences.extend(&scene.agent.published.recovery.fences);
    }
    for (allocator, report) in scene.agent.told.reports.iter().filter(|_| scene.setup.is_fenced()) {
        ensure!(report.is_complete, "{action:?} although {allocator} has not listed all holders");
        ensure!(
            !report.fences.is_disjoint(&fences),
            "{action:?} although {allocator} has confirmed no fence"
        );
    }
    Ok(())
}
