//! The agent as a daemon.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use chipmedic_core::{BootId, Method, Publication, WaitingOn};
use tokio::{
    signal::unix::{SignalKind, signal},
    task::spawn_local,
    time::timeout,
};
use tracing::{info, warn};

use super::start::{Started, start};
use crate::{
    Host, VERSION,
    backend::{Agent, Spec},
    block_on, control,
    engine::EngineHandle,
    outputs::{http, watchdog},
    repair,
    self_test::TestRunner,
    store::Store,
};

const TICK: Duration = Duration::from_secs(1);
const TICK_IN_RECOVERY: Duration = Duration::from_millis(100);
/// This and the engine's last write fit into Kubernetes' usual grace period of 30 s.
const RESET_CALL_GRACE: Duration = Duration::from_secs(20);

#[derive(PartialEq, Eq)]
pub enum Exit {
    Stopped,
    /// Only a simulated node reboots under a running agent.
    Rebooted,
}

pub fn run(spec: Spec) -> anyhow::Result<Exit> {
    block_on(serve(spec))?
}

async fn serve(mut spec: Spec) -> anyhow::Result<Exit> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // Under `run`, SIGHUP asks for a reload, and must not end an agent that is still checking its store.
    let _hangups = (!spec.is_compat).then(|| signal(SignalKind::hangup())).transpose()?;
    let store = Store::open(&spec.state_dir, &spec.documents)?;
    let http_listener = spec.listen.bind().await?;
    let (node_name, mode, state_dir) = (&spec.node_name, spec.mode.as_str(), spec.state_dir.display());
    info!("chipmedic {VERSION} watches {node_name} in {mode} mode; its state is in {state_dir}");
    if let Some(sim) = &spec.host.sim {
        warn!(
            "the devices are simulated by {}, and no real one is watched; taints, evictions, hooks and the reboot \
             command are real",
            sim.dir.display()
        );
    }
    for service in &mut spec.services {
        service.connect().await?;
    }
    spec.policy.recovery.tests.vendors = spec.testers.iter().map(|(vendor, _)| vendor.clone()).collect();
    let Started { mut agent, mut info, tasks, mut stops } = start(&mut spec, store).await?;
    spec.services.drain(..).try_for_each(|service| service.start(&mut agent))?;
    let testers = std::mem::take(&mut spec.testers);
    let names = spec.backends.iter().map(|it| (it.vendor(), it.process_names())).collect();
    let workloads = std::mem::take(&mut agent.workloads);
    workloads
        .start(&mut agent.probes, names, &agent.host.root, &agent.engine)
        .context("cannot start a thread")?;
    drop(spec);

    let Agent { engine, evidence, host, boot, probes, routes, foreign_metrics, stale_after, on_stop, .. } =
        agent;
    evidence.start().await;
    probes.into_iter().for_each(|probe| drop(spawn_local(probe.run())));
    let tests = TestRunner { testers, host: host.clone(), engine: engine.clone() };
    spawn_local(repair::dispatch(tasks, routes, tests, evidence.clone(), engine.clone()));
    info.listen = http_listener.as_ref().and_then(|listener| listener.local_addr().ok());
    control::server::start(agent.state_dir, info.clone(), engine.clone(), evidence);
    spawn_local(watchdog::serve(engine.clone(), stale_after));
    if let Some(listener) = http_listener {
        let checks = agent.readiness_checks;
        let site = http::Site { agent: info, engine: engine.clone(), foreign_metrics, checks, stale_after };
        spawn_local(http::serve(listener, Arc::new(site)));
    }

    let exit = tokio::select! {
        _ = terminate.recv() => Ok(Exit::Stopped),
        _ = interrupt.recv() => Ok(Exit::Stopped),
        Some(outcome) = stops.recv() => outcome.map(|()| Exit::Stopped),
        () = keep_time(&host, &boot, &engine) => Ok(Exit::Rebooted),
    };
    if matches!(exit, Ok(Exit::Stopped)) {
        finish_reset_call(&host, &engine).await;
    }
    engine.stop().await;
    for last_step in on_stop {
        last_step.await;
    }
    exit
}

/// Waits for a reset call that is under way. The end of our container would cut it short, and may leave the
/// device down.
async fn finish_reset_call(host: &Host, engine: &EngineHandle) {
    let is_over = |latest: &Arc<Publication>| {
        latest.snapshot.devices.iter().all(|it| it.waiting_on != Some(WaitingOn::Reset(Method::InBand)))
    };
    let _ = timeout(host.clock.real(RESET_CALL_GRACE), engine.publications.clone().wait_for(is_over)).await;
}

/// Returns only when a simulated node has rebooted.
async fn keep_time(host: &Host, boot: &BootId, engine: &EngineHandle) {
    let mut publications = engine.publications.clone();
    while host.sim.is_none() || !host.boot_id().is_ok_and(|now| now != *boot) {
        engine.tick().await;
        tokio::time::sleep(host.clock.real(TICK_IN_RECOVERY).max(Duration::from_millis(1))).await;
        let in_recovery = publications.wait_for(|latest| latest.snapshot.recovery.is_under_way);
        let _ = timeout(host.clock.real(TICK - TICK_IN_RECOVERY), in_recovery).await;
    }
}
