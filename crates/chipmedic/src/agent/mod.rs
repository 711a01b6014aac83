//! Wires sources, the engine and outputs together.
//!
//! The engine has a thread of its own and the kernel log another. Everything else is a task on one
//! more thread, and none of those blocks.

mod brake;
pub mod bus;
mod child;
pub mod cluster;
mod connections;
mod engine;
mod errands;
mod gpus;
mod hooks;
mod http;
mod liveness;
pub mod look;
pub mod metrics;
mod mindcluster;
mod npus;
mod nvsentinel;
mod reboot;
mod reload;
mod socket;
mod supervisor;
mod surroundings;
mod watchdog;

use std::{
    collections::BTreeMap, net::SocketAddr, ops::ControlFlow, path::PathBuf, sync::Arc, thread,
    time::Duration,
};

use anyhow::Context;
use chipmedic_core::{BootId, Catalog, Cursor, Method, Node, Policy, Publication, SourceName, WaitingOn};
use chipmedic_nvidia::kernel::Parser;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::{mpsc, watch},
    task::{LocalSet, spawn_local},
    time::timeout,
};
use tracing::{info, warn};

use self::{
    engine::{Engine, EngineHandle},
    metrics::Counters,
    reload::Reloader,
    supervisor::{Observer, Supervisor},
};
pub use self::{
    gpus::{GpuRecovery, GpuSpec},
    hooks::HookSpec,
    http::Listen,
    npus::NpuRecovery,
    nvsentinel::NvsentinelSpec,
    reboot::{Handover, RebootSpec},
    reload::ReloadSpec,
    surroundings::Integrations,
};
use crate::{
    config::Mode,
    host::Host,
    kernel_log,
    probe::Library,
    store::{Document, Store},
    view::{AgentInfo, Withdrawal, Withdrawals},
};

const TICK: Duration = Duration::from_secs(1);
const TICK_IN_RECOVERY: Duration = Duration::from_millis(100);
/// With the engine's last write, it fits into Kubernetes' usual 30 s.
const RESET_CALL_GRACE: Duration = Duration::from_secs(20);
pub const PROBE_DEADLINE: Duration = Duration::from_secs(45);
pub const STALE_AFTER: Duration = Duration::from_secs(30);

/// Everything that `run` and `compat` decide.
pub struct Spec {
    pub host: Host,
    pub state_dir: PathBuf,
    pub node_name: String,
    pub mode: Mode,
    pub catalog: Catalog,
    pub policy: Policy,
    pub probes: Vec<ProbeSpec>,
    pub kernel_log: Option<PathBuf>,
    pub listen: Listen,
    pub healthz: Option<chipmedic_mindcluster::flags::Healthz>,
    /// How long the engine may make no progress before `/healthz` fails.
    pub stale_after: Duration,
    pub nvsentinel: Option<NvsentinelSpec>,
    pub mindcluster: Option<chipmedic_mindcluster::Options>,
    /// Where MindCluster's fault tables are. With NPUs they count in every mode.
    pub fault_tables: Option<PathBuf>,
    pub npu_recovery: Option<NpuRecovery>,
    /// Only `run` has it.
    pub gpus: Option<GpuSpec>,
    pub surroundings: Integrations,
    /// Only `run` has it.
    pub reload: Option<ReloadSpec>,
    /// None leaves the driver's setting alone.
    pub die_policy: Option<chipmedic_ascend::dcmi::DiePolicy>,
}

impl Spec {
    fn withdrawals(&self) -> Withdrawals {
        let Integrations { cluster, hooks, .. } = &self.surroundings;
        let through = |has_kubernetes_fence: bool| match hooks {
            _ if has_kubernetes_fence && self.mode != Mode::Observe => Withdrawal::Kubernetes,
            Some(HookSpec { withdraw: Some(_), .. }) => Withdrawal::Hook,
            _ if self.nvsentinel.is_some() => Withdrawal::Nvsentinel,
            _ => Withdrawal::Nothing,
        };
        let gpus = through(cluster.as_ref().is_some_and(|it| it.gpu_fence.is_some()));
        Withdrawals { gpus, npus: through(self.mindcluster.is_some()) }
    }
}

pub struct ProbeSpec {
    pub library: Library,
    /// None to wait for ever for a call to return.
    pub deadline: Option<Duration>,
}

#[derive(PartialEq, Eq)]
pub enum Exit {
    Stopped,
    /// Only a simulated node reboots under a running agent.
    Rebooted,
}

pub fn run(spec: Spec) -> anyhow::Result<Exit> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let exit = LocalSet::new().block_on(&runtime, serve(spec));
    // A thread that waits on a hung mount would otherwise keep the process alive.
    runtime.shutdown_timeout(TICK);
    exit
}

async fn serve(mut spec: Spec) -> anyhow::Result<Exit> {
    let (is_compat, is_simulated, withdrawals) =
        (spec.reload.is_none(), spec.host.sim.is_some(), spec.withdrawals());
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (config_sender, config) = watch::channel(Default::default());
    let reloader = spec
        .reload
        .map(|it| Reloader::new(it, spec.catalog.own_grades().clone(), config_sender))
        .transpose()?;
    let host = &spec.host;
    let store = Store::open(&spec.state_dir)?;
    let outbox = store.load(Document::Nvsentinel)?;
    let http_listener = spec.listen.bind().await?;
    let liveness = match spec.healthz {
        Some(healthz) => Some(liveness::Endpoint::bind(healthz).await?),
        None => None,
    };
    let listen: Option<SocketAddr> = http_listener.as_ref().and_then(|listener| listener.local_addr().ok());
    let (hook_error_sender, hook_errors) = watch::channel(Default::default());
    let agent = AgentInfo {
        node: spec.node_name,
        mode: spec.mode,
        is_compat,
        is_simulated,
        withdrawals,
        listen,
        config,
        hook_errors,
    };
    let (version, mode, state_dir) = (crate::VERSION, spec.mode.as_str(), spec.state_dir.display());
    info!("chipmedic {version} watches {} in {mode} mode; its state is in {state_dir}", agent.node);
    let tables = spec.fault_tables.filter(|_| spec.mindcluster.is_none()).map(|config_dir| {
        let catalogs = mindcluster::apply_tables(&config_dir, &BTreeMap::new(), &mut spec.catalog);
        (config_dir, catalogs)
    });
    if let Some(dir) = &host.sim {
        warn!(
            "the devices are simulated by {}, and no real one is watched; taints, evictions, hooks and the reboot \
             command are real",
            dir.display()
        );
    }
    let mindcluster = match spec.mindcluster {
        Some(options) => Some(mindcluster::Prepared::new(options, &store, &mut spec.catalog).await?),
        None => None,
    };
    let lift_taint = mindcluster.as_ref().and_then(mindcluster::Prepared::taint_lifter);

    let surroundings = spec.surroundings.prepare(&store, &spec.state_dir).await?;

    let sources = spec.probes.iter().map(|probe| probe.library.source()).chain([bus::source()]);
    let sources = sources.chain(spec.kernel_log.is_some().then(log_source));
    let boot = host.boot_id()?;
    let (node, events) = Node::start(
        store.load(Document::Node)?,
        spec.catalog,
        spec.policy,
        sources,
        boot.clone(),
        host.clock.now(),
    );
    let log_cursor = node.cursor(&log_source());
    let mut probes = Vec::new();
    for probe in spec.probes {
        let source = probe.library.source();
        probes.push((probe, node.cursor(&source), store.load(Document::Description(source))?));
    }
    let switch_faults = store.load(Document::Description(chipmedic_ascend::switches::source()))?;
    let mut of_npus = spec.npu_recovery.map(|recovery| npus::Followers {
        recovery,
        die_policy: spec.die_policy,
        mindcluster,
        tables,
        switch_faults,
        state_dir: spec.state_dir.clone(),
    });
    let resets = store.load(Document::GpuResets)?;
    let mut of_gpus = spec.gpus.map(|gpus| gpus::Gpus {
        spec: gpus,
        mode: spec.mode,
        state_dir: spec.state_dir.clone(),
        resets,
        probes: Vec::new(),
    });
    let counters = Counters::default();
    let (task_sender, tasks) = mpsc::unbounded_channel();
    let engine = Engine::spawn(node, events, store, host.clock, counters.clone(), task_sender)?;

    bus::watch(host, engine.clone()).await;
    if let Some(path) = spec.kernel_log {
        follow_kernel_log(path, log_cursor, host, engine.clone())?;
    }
    let mut compat = spec.nvsentinel.and_then(|output| output.start(outbox, &engine));
    let compat_metrics = compat.as_ref().map(nvsentinel::CompatObserver::metrics);
    let mut workers = BTreeMap::new();
    let mut unsupported = None;
    for (ProbeSpec { library, deadline }, cursor, description) in probes {
        let observer = compat
            .take_if(|_| matches!(library, Library::Dcgm(_)))
            .map(|observer| Box::new(observer) as Box<dyn Observer>);
        let supervisor = Supervisor {
            library,
            host: host.clone(),
            deadline,
            engine: engine.clone(),
            counters: counters.clone(),
            observer,
            description: watch::Sender::new(description),
        };
        if let (Some(gpus), Library::Dcgm(_) | Library::Nvml(_)) = (&mut of_gpus, &supervisor.library) {
            gpus.probes.push((supervisor, cursor));
            continue;
        }
        let ((errand_sender, errands), (reread_sender, rereads), (recaller, recalls)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel(), mpsc::unbounded_channel());
        workers.insert(supervisor.library.source(), (errand_sender, reread_sender));
        let runner = errands::Runner {
            library: supervisor.library.clone(),
            host: host.clone(),
            state_dir: spec.state_dir.clone(),
            deadline: deadline.unwrap_or(PROBE_DEADLINE),
            engine: engine.clone(),
            description: supervisor.description.subscribe(),
            stuck: None,
        };
        spawn_local(runner.run(errands));
        spawn_local(errands::reread(rereads, vec![recaller], engine.clone()));
        if let Library::Dcmi(settings) = &supervisor.library
            && let Some(followers) = of_npus.take()
        {
            unsupported = followers.start(&supervisor, settings)?;
        }
        spawn_local(supervisor.run(cursor, recalls));
    }
    let gpus =
        of_gpus.map_or_else(|| watch::channel(None).1, |it| it.start(host, &boot, &engine, &mut workers));
    surroundings.start(&agent.node, host, &engine, gpus, hook_error_sender);
    spawn_local(errands::dispatch(tasks, workers, engine.clone()));
    socket::start(spec.state_dir.clone(), agent.clone(), engine.clone());
    spawn_local(watchdog::serve(engine.clone()));
    liveness.map(|endpoint| spawn_local(endpoint.serve(engine.clone(), spec.stale_after)));
    if let Some(listener) = http_listener {
        let site = http::Site {
            agent,
            engine: engine.clone(),
            counters,
            compat: compat_metrics,
            stale_after: spec.stale_after,
        };
        spawn_local(http::serve(listener, Arc::new(site)));
    }

    let exit = tokio::select! {
        _ = terminate.recv() => Ok(Exit::Stopped),
        _ = interrupt.recv() => Ok(Exit::Stopped),
        Some(()) = async { reloader?.run(&engine).await; Some(()) } => Ok(Exit::Stopped),
        () = keep_time(host, &boot, &engine) => Ok(Exit::Rebooted),
        Some(unsupported) = async { unsupported?.await.ok() } => Err(crate::usage::usage(unsupported)),
    };
    if matches!(exit, Ok(Exit::Stopped)) {
        finish_reset_call(host, &engine).await;
    }
    engine.stop().await;
    if let Some(lift_taint) = lift_taint {
        lift_taint.await;
    }
    exit
}

/// The end of our container would cut it short, and may leave the device down.
async fn finish_reset_call(host: &Host, engine: &EngineHandle) {
    let is_over = |latest: &Arc<Publication>| {
        latest.snapshot.devices.iter().all(|it| it.waiting_on != Some(WaitingOn::Reset(Method::InBand)))
    };
    let _ = timeout(host.clock.real(RESET_CALL_GRACE), engine.publications.clone().wait_for(is_over)).await;
}

fn log_source() -> SourceName {
    SourceName::new("kernel-log")
}

fn follow_kernel_log(
    path: PathBuf,
    cursor: Option<Cursor>,
    host: &Host,
    engine: EngineHandle,
) -> anyhow::Result<()> {
    let (mut parser, clock) = (Parser::on_bus(host.pci_devices.clone()), host.clock);
    let send = move |input| {
        if engine.input_blocking(&log_source(), input) {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    };
    let follow =
        move || kernel_log::follow(&path, cursor, || clock.uptime(), |text| parser.message(text), send);
    thread::Builder::new()
        .name("kernel-log".to_owned())
        .spawn(follow)
        .map(drop)
        .context("cannot start a thread")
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
