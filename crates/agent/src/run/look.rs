//! One look at the node without an agent: its sources and its engine, on a copy of its state.
//!
//! No service is started and nobody takes the engine's tasks, so nothing can act.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use chipmedic_core::{
    BlindCause, DeviceView, Ending, Level, Persistence, Report, Sight, Snapshot, SourceName,
};
use tokio::{
    task::spawn_local,
    time::{sleep, timeout_at},
};

use super::start::{Started, start};
use crate::{
    backend::Spec,
    block_on,
    engine::EngineHandle,
    sources::{ProbeHandle, kernel_log},
    store::Store,
    view::Status,
};

const PACE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Until {
    /// Every source has said whether it sees.
    Heard,
    /// Also, what must last to be a fault, or stay away to be none, has had its time.
    Judged,
}

pub struct Look {
    pub status: Status,
    /// What each source's probe says of the hardware.
    pub descriptions: BTreeMap<SourceName, String>,
}

/// Ends at the deadline with what is known by then.
pub fn look(spec: &mut Spec, store: Store, until: Until, deadline: Instant) -> anyhow::Result<Look> {
    block_on(watch(spec, store, until, deadline))?
}

async fn watch(spec: &mut Spec, store: Store, until: Until, deadline: Instant) -> anyhow::Result<Look> {
    let Started { agent, info, .. } = start(spec, store).await?;
    let (engine, mut publications) = (&agent.engine, agent.engine.publications.clone());
    // Only a reading that comes after an old Xid can show that it was repaired.
    let log_is_read =
        publications.wait_for(|it| it.snapshot.sources.get(&kernel_log::source()) != Some(&Sight::Starting));
    let _ = timeout_at(deadline.into(), log_is_read).await;
    let probes: Vec<ProbeHandle> = agent.probes.iter().map(|probe| probe.handle.clone()).collect();
    agent.probes.into_iter().for_each(|probe| drop(spawn_local(probe.run())));

    let awaited = |snapshot: &Snapshot| spec.services.iter().find_map(|it| it.awaited_source(snapshot));
    loop {
        let snapshot = present(engine).await;
        if Instant::now() >= deadline || (awaited(&snapshot).is_none() && is_over(&snapshot, until)) {
            break;
        }
        sleep(PACE).await;
    }
    let mut snapshot = present(engine).await;
    snapshot.sources.extend(awaited(&snapshot).map(|source| (source, Sight::Starting)));
    let descriptions =
        probes.iter().filter_map(|it| Some((it.source.clone(), it.description.borrow().clone()?)));
    Ok(Look { status: Status::of(&info, &snapshot), descriptions: descriptions.collect() })
}

/// After a tick, which ends the stored faults whose quiet time has passed.
async fn present(engine: &EngineHandle) -> Snapshot {
    engine.tick().await;
    engine.settle().await;
    engine.latest().snapshot.clone()
}

fn is_over(snapshot: &Snapshot, until: Until) -> bool {
    // Without persistence mode, a driver that works may take many seconds to start.
    let is_slow = |sight: &Sight| matches!(sight, Sight::Blind { cause: BlindCause::Stalled { .. }, .. });
    let is_heard = snapshot.has_first_verdict() && !snapshot.sources.values().any(is_slow);
    if until == Until::Heard {
        return is_heard;
    }
    let is_fading = |it: &Report| {
        it.ends == Ending::Clears && it.persistence == Persistence::Condition && !it.is_still_found()
    };
    let reports = || snapshot.faults().flat_map(|fault| &fault.reports);
    let is_condemned = reports().any(|it| it.level > Level::Degrade && it.aspect.can_withdraw());
    is_heard && !reports().any(is_fading) && (is_condemned || !snapshot.devices.iter().any(is_in_doubt))
}

fn is_in_doubt(device: &DeviceView) -> bool {
    !device.checks_in_doubt.is_empty()
}
