//! Starts NVIDIA's probes under `run`, and all that follows from NVML's description.

mod crew;
mod groups;
mod links;
mod pace;

use std::{cell::RefCell, collections::BTreeMap, path::PathBuf, rc::Rc, sync::Arc, time::Duration};

use chipmedic_core::{BootId, Cursor, Input, SourceName};
use chipmedic_nvidia::{
    dcgm::{self, Resets},
    hardware::Hardware,
    nvml::{self, Suspensions},
};
use tokio::{
    sync::{mpsc, watch},
    task::spawn_local,
};
use tracing::error;

use self::crew::GpuRepairService;
use super::{
    engine::EngineHandle,
    errands::{self, Runner, Workers},
    supervisor::{Observer, Supervisor},
};
use crate::{
    config::Mode,
    host::{Clock, Host},
    probe::Library,
};

pub type Described = watch::Receiver<Option<Arc<Hardware>>>;

pub struct GpuSpec {
    /// Even where NVML is no source, an earlier run may have left it something to undo.
    pub nvml: nvml::Settings,
    pub deadline: Duration,
    /// None where the GPUs are only watched.
    pub recovery: Option<GpuRecovery>,
}

#[derive(Clone, Copy)]
pub struct GpuRecovery {
    pub evicts: bool,
}

pub struct Gpus {
    pub spec: GpuSpec,
    pub mode: Mode,
    pub state_dir: PathBuf,
    /// As stored.
    pub resets: Resets,
    pub probes: Vec<(Supervisor, Option<Cursor>)>,
}

impl Gpus {
    /// Whichever source the core sends a GPU's tasks to, they reach the one crew.
    pub fn start(
        self,
        host: &Host,
        boot: &BootId,
        engine: &EngineHandle,
        workers: &mut BTreeMap<SourceName, Workers>,
    ) -> Described {
        let Self { spec, mode, state_dir, resets, probes } = self;
        let of_nvml = probes.iter().find(|(it, _)| matches!(it.library, Library::Nvml(_)));
        let description =
            of_nvml.map_or_else(|| watch::channel(None).1, |(it, _)| it.description.subscribe());
        let hardware = parse(description.clone());
        if let Some(recovery) = spec.recovery {
            let (host, command) = (host.clone(), of_nvml.map(|_| spec.nvml.reset_command.clone()));
            let reporter = groups::GroupReporter { recovery, mode, host, command };
            spawn_local(reporter.run(engine.clone(), hardware.clone()));
        }

        let resets = Rc::new(RefCell::new(resets.of_boot(boot.clone())));
        let (mut recallers, mut unstarted, mut memories) = (BTreeMap::new(), Vec::new(), Vec::new());
        for (mut supervisor, cursor) in probes {
            if matches!(supervisor.library, Library::Dcgm(_)) {
                supervisor.observer =
                    Some(Box::new(AfterResets { resets: resets.clone(), clock: host.clock }));
            }
            let first = supervisor.observer.take();
            supervisor.observer =
                Some(Box::new(links::FarEnds { engine: engine.clone(), hardware: hardware.clone(), first }));
            let (recaller, recalls) = mpsc::unbounded_channel();
            let (source, description) = (supervisor.library.source(), supervisor.description.clone());
            memories.push(links::Memory { source, description, recaller: recaller.clone() });
            recallers.insert(supervisor.library.source(), recaller);
            let is_nvml = matches!(supervisor.library, Library::Nvml(_));
            let demands = if is_nvml { pace::follow(engine) } else { watch::channel(Default::default()).1 };
            unstarted.push(supervisor.run_on_demand(cursor, recalls, demands));
        }
        spawn_local(links::forget_released(engine.clone(), memories));
        let ((errand_sender, errands), (reread_sender, rereads)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        for source in [dcgm::vocabulary::source(), nvml::source()] {
            workers.insert(source, (errand_sender.clone(), reread_sender.clone()));
        }
        spawn_local(errands::reread(rereads, recallers.values().cloned().collect(), engine.clone()));
        let crew = GpuRepairService {
            suspensions: Suspensions::new(&state_dir, boot.clone()),
            runner: Runner {
                library: Library::Nvml(spec.nvml),
                host: host.clone(),
                state_dir,
                deadline: spec.deadline,
                engine: engine.clone(),
                description,
                stuck: None,
            },
            hardware: hardware.clone(),
            recallers,
            resets,
        };
        spawn_local(crew.run(errands, move || unstarted.into_iter().for_each(|it| drop(spawn_local(it)))));
        hardware
    }
}

/// It holds the stored description from the start.
fn parse(mut descriptions: watch::Receiver<Option<String>>) -> Described {
    let read = |json: &Option<String>| {
        let hardware = serde_json::from_str(json.as_deref()?);
        hardware
            .inspect_err(|cause| error!("cannot read the description of the GPUs: {cause}"))
            .ok()
            .map(Arc::new)
    };
    let (publisher, hardware) = watch::channel(read(&descriptions.borrow_and_update()));
    spawn_local(async move {
        while descriptions.changed().await.is_ok() {
            publisher.send_replace(read(&descriptions.borrow_and_update()));
        }
    });
    hardware
}

pub struct AfterResets {
    pub resets: Rc<RefCell<Resets>>,
    pub clock: Clock,
}

impl Observer for AfterResets {
    fn admit(&self, input: Input) -> Option<Input> {
        self.resets.borrow().admit(input, self.clock.uptime())
    }
}
