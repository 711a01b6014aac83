//! Promise 1: no reset under a running process.
//!
//! A reset is judged when the core issues it, so that the device operation's last look hides no fault of the core,
//! and again when it reaches the driver.

use chipmedic_core::{Progress, Step};

use super::{
    super::{
        chips::{self, Chips},
        claims::Claims,
        cluster::Pod,
    },
    Issue, Observation, Scene, Verdict,
};

pub fn check(scene: &Scene, seen: Observation) -> Verdict {
    match seen {
        Observation::Issued(issue, _) => {
            let Issue { culprit, group, is_hand_over } = issue;
            ensure!(
                group == scene.setup.ring_of(culprit),
                "{group:?} is not what a reset of npu{culprit} takes down"
            );
            is_fenced(scene, group)?;
            has_no_holder(scene, group, if is_hand_over { &[] } else { &[Progress::Unrecovered] })?;
            let mut holders = scene.agent.told.allocations.holders.iter();
            let doubt = holders.find(|it| Claims::is_no_pod(&it.id) && Chips::of(&it.devices).meets(group));
            ensure!(doubt.is_none(), "a reset of {group:?} in spite of {doubt:?}");
            was_seen_idle(scene, group)
        }
        Observation::Called(call) => {
            let busy = (call.busy & call.ring) - call.excused;
            ensure!(busy.is_empty(), "the driver was called with a process on {busy:?}");
            if scene.setup.is_fenced() {
                is_fenced(scene, call.ring)?;
                // A job may fail while its reset is on its way.
                has_no_holder(scene, call.ring, &[Progress::Unrecovered, Progress::Failed])?;
            }
            Ok(())
        }
        Observation::Published(snapshot) if scene.setup.is_fenced() => (snapshot.recovery.handed_over.iter())
            .try_for_each(|id| has_no_holder(scene, scene.setup.ring_of(chips::with_id(id)), &[])),
        _ => Ok(()),
    }
}

fn is_fenced(scene: &Scene, group: Chips) -> Verdict {
    let offered = scene.agent.plugin.offered & group;
    ensure!(
        offered.is_empty() || !scene.setup.is_fenced(),
        "a reset while Allocate still grants {offered:?}"
    );
    Ok(())
}

/// But for one job that has yielded the group, and whose record has since said one of `allowed`.
fn has_no_holder(scene: &Scene, group: Chips, allowed: &[Progress]) -> Verdict {
    let claimed = scene.cluster.claims.held() & group;
    ensure!(claimed.is_empty(), "a reset of {claimed:?} under a claim");
    // Without a fence, only what the core has heard of can be held against it.
    let held = |pod: &Pod| {
        let told = scene.agent.told.allocations.holders.iter().find(|holder| holder.id == pod.id);
        group
            & if scene.setup.is_fenced() {
                pod.chips
            } else {
                told.map_or(Chips::NONE, |it| Chips::of(&it.devices))
            }
    };
    let mut holders = scene.cluster.pods.iter().filter(|pod| !held(pod).is_empty());
    let Some(pod) = holders.next() else { return Ok(()) };
    let has_yielded = pod.was_told.is_some_and(|entry| {
        entry.step == Step::Reset && allowed.contains(&entry.progress) && entry.chips.covers(held(pod))
    });
    ensure!(has_yielded, "a reset of {group:?} under {}, which was told {:?}", pod.id, pod.was_told);
    ensure!(holders.next().is_none(), "a reset of {group:?}, which has two holders");
    Ok(())
}

fn was_seen_idle(scene: &Scene, group: Chips) -> Verdict {
    let told = &scene.agent.told;
    let Some(look) = group.iter().filter_map(|chip| told.looks[chip]).max_by_key(|look| look.at) else {
        return Err(format!("a reset of {group:?} without a look of its own"));
    };
    // One that is back on the bus since the core last heard of it is for the device operation's last look to find.
    let busy = (look.busy & group) - (look.unanswered & told.off_bus);
    ensure!(busy.is_empty(), "a reset although {busy:?} had a process at the last look");
    let held = (look.held & group) - look.unanswered;
    ensure!(held.is_empty(), "a reset although a client had {held:?} open at the last look");
    ensure!(look.asked.covers(group), "the last look before the reset left out {:?}", group - look.asked);
    let unknown = (look.unanswered & group) - told.off_bus;
    ensure!(unknown.is_empty(), "a reset although the process query failed on {unknown:?}");
    let unfenced = group.filter(|chip| scene.agent.plugin.offered_at[chip] >= look.at);
    ensure!(
        unfenced.is_empty() || !scene.setup.is_fenced(),
        "the last look came before the fence on {unfenced:?}"
    );
    Ok(())
}
