//! Starts the tasks and filters that work with NVIDIA's probes under `run`.

use std::{cell::RefCell, rc::Rc, time::Duration};

use chipmedic_agent::{
    Clock,
    backend::{Agent, Examination, Findings, Service},
    sources::{ProbeFilter, pause},
    store::Store,
};
use chipmedic_core::{Catalog, Input};
use tokio::{sync::watch, task::spawn_local};

use super::{
    doctor, gpu_index,
    groups::GroupReporter,
    links, mig, pace, plugin_check, readiness,
    repair::{GpuRepairService, RESETS},
    upgrade,
};
use crate::{
    dcgm::{self, Resets},
    device,
    nvml::{self, Restorations, Suspensions},
};

pub struct GpuService {
    pub dcgm: dcgm::Settings,
    /// Needed even if NVML is not probed: an earlier run may have left persistence mode off.
    pub nvml: nvml::Settings,
    pub deadline: Duration,
    pub evicts: bool,
    pub has_built_in_test: bool,
    pub resets: Rc<RefCell<Resets>>,
}

impl Service for GpuService {
    fn load(&mut self, store: &Store, _: &mut Catalog) -> anyhow::Result<()> {
        self.resets.replace(store.load(&RESETS)?);
        Ok(())
    }

    fn watch(&mut self, agent: &mut Agent) {
        self.resets.replace(self.resets.take().of_boot(agent.boot.clone()));
        let filter = AfterResets { resets: self.resets.clone(), clock: agent.host.clock };
        if let Some(probe) = agent.probe(&dcgm::vocabulary::source()) {
            probe.filters.push(Box::new(filter));
        }
    }

    fn start(self: Box<Self>, agent: &mut Agent) -> anyhow::Result<()> {
        let (sources, engine) = ([nvml::source(), dcgm::vocabulary::source()], agent.engine.clone());
        let (mut hardware, mut command) = (watch::channel(None).1, None);
        let evidence = agent.evidence.clone();
        if let Some(probe) = agent.probe(&nvml::source()) {
            evidence.add_reader(device::vendor(), &probe.handle, self.nvml.clone());
            (hardware, command) = (probe.handle.hardware(), Some(self.nvml.reset_command.clone()));
            probe.demands = pace::follow(&engine);
        }
        let restorations = Restorations::new(&agent.state_dir, agent.boot.clone(), agent.host.clock);
        for probe in agent.probes.iter_mut().filter(|it| sources.contains(&it.spec.source)) {
            let stands_in = (probe.spec.source != nvml::source()).then(|| engine.clone());
            // Without NVML nothing would make the instances, or see that they are back.
            if command.is_some() {
                probe
                    .filters
                    .push(Box::new(mig::MissingInstances { restorations: restorations.clone(), stands_in }));
            }
            probe
                .filters
                .push(Box::new(links::FarEnds { engine: engine.clone(), hardware: hardware.clone() }));
        }
        let reporter = GroupReporter {
            evicts: self.evicts,
            tests_links: self.has_built_in_test,
            mode: agent.mode,
            host: agent.host.clone(),
            command,
        };
        spawn_local(reporter.run(engine.clone(), hardware.clone()));
        agent.resources.insert(device::vendor(), gpu_index::follow(&engine, hardware.clone()));

        agent.readiness_checks.push(readiness::check(agent.host.pci_devices.clone()));
        upgrade::watch(agent);

        let probes = agent.probe_handles(&sources);
        spawn_local(links::forget_released(engine, probes.clone()));
        let first_pause = pause(&probes);
        let repair = GpuRepairService {
            suspensions: Suspensions::new(&agent.state_dir, agent.boot.clone()),
            // Whichever source the core sends a GPU's operations to, NVML carries them out.
            runner: agent.op_runner(&sources, self.nvml, self.deadline),
            restorations,
            hardware,
            probes,
            resets: self.resets,
        };
        spawn_local(repair.run(first_pause));
        Ok(())
    }

    fn doctor(&self, examination: &Examination, findings: &mut Findings) {
        doctor::examine(&self.dcgm, &self.nvml, examination, findings);
        plugin_check::examine(examination, findings);
        if self.has_built_in_test && examination.tries_repair {
            doctor::built_in_test(examination, findings);
        }
    }
}

/// Drops what DCGM still repeats of a GPU from before our reset of it.
struct AfterResets {
    resets: Rc<RefCell<Resets>>,
    clock: Clock,
}

impl ProbeFilter for AfterResets {
    fn admit(&self, input: Input) -> Option<Input> {
        self.resets.borrow().admit(input, self.clock.uptime())
    }
}
