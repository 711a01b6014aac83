//! Starts all that follows the libdcmi probe.

use std::{fs, time::Duration};

use chipmedic_agent::{
    backend::{Agent, Examination, Findings, Service, Spec, Topic},
    config::recovery::{RecoveryKind, RecoverySection},
    sources::{ProbeSpec, Supervisor},
    store::{Document, Store},
};
use chipmedic_core::{Catalog, Dependency, Sight, Snapshot, SourceName};
use tokio::{sync::watch, task::spawn_local};

use super::{
    children::SwitchSettings,
    config::AscendSection,
    groups::{GroupReporter, Hints},
    switches::{self, Switches},
};
use crate::{dcmi::Settings, device, hardware::Hardware, recovery::Style, source};

/// Phrases in a source's error, each with the fix that `doctor` suggests.
const FIXES: &[(&str, &str)] = &[
    (
        "is not trusted",
        "let only root change that file and the folders above it, or name it as `library` under [ascend]",
    ),
    (
        "is not in LD_LIBRARY_PATH",
        "install Ascend's driver, or name libdcmi.so as `library` under [ascend]; a container needs /usr/local/Ascend/driver",
    ),
];

pub struct NpuService {
    pub npus: Npus,
    pub groups: GroupReporter,
    deadline: Duration,
    switch_probe: ProbeSpec,
    /// What the switches' probe last said.
    switch_faults: Option<String>,
}

/// What a device plugin needs of this backend. It can be taken before the agent starts.
#[derive(Clone)]
pub struct Npus {
    pub settings: Settings,
    pub switches: watch::Sender<Switches>,
    pub hints: Hints,
}

impl NpuService {
    pub fn plan(section: &AscendSection, recovery: &RecoverySection, spec: &mut Spec) -> anyhow::Result<()> {
        let settings = Settings {
            library: section.library.clone(),
            reconcile_interval: section.reconcile_interval.0,
            root: spec.host.root.clone(),
            pci_devices: spec.host.pci_devices.clone(),
        };
        let mut probe = ProbeSpec::new(source(), &settings)?;
        let mut switch_probe = ProbeSpec::new(crate::switches::source(), &SwitchSettings(settings.clone()))?;
        for probe in [&mut probe, &mut switch_probe] {
            // libdcmi cannot be closed once it has a subscriber, so only a new process opens it afresh.
            (probe.deadline, probe.reload_after) = (Some(section.deadline.0), Some(Duration::from_secs(60)));
        }
        probe.driver = Some(device::vendor());
        spec.probes.push(probe);
        spec.policy
            .dependencies
            .insert(device::vendor(), [source(), crate::switches::source()].map(Dependency::Source).into());
        let style =
            if recovery.policy == RecoveryKind::Inference { Style::Inference } else { Style::WaitFirst };
        spec.services.push(Box::new(Self {
            npus: Npus {
                settings,
                switches: watch::Sender::new(Switches::Watched(None)),
                hints: Hints::default(),
            },
            groups: GroupReporter { section: *recovery, style, only_training_cards: false },
            deadline: section.deadline.0,
            switch_probe,
            switch_faults: None,
        }));
        Ok(())
    }
}

impl Service for NpuService {
    fn load(&mut self, store: &Store, _: &mut Catalog) -> anyhow::Result<()> {
        self.switch_faults = store.load(&Document::description(&self.switch_probe.source))?;
        Ok(())
    }

    fn watch(&mut self, agent: &mut Agent) {
        let supervisor = Supervisor::new(
            self.switch_probe.clone(),
            &agent.host,
            &agent.engine,
            None,
            self.switch_faults.take(),
        );
        switches::watch(supervisor, self.npus.settings.clone(), self.npus.switches.clone(), agent);
    }

    fn start(self: Box<Self>, agent: &mut Agent) -> anyhow::Result<()> {
        for probe in agent.probe_handles(&[source()]) {
            agent.evidence.add_reader(device::vendor(), &probe, self.npus.settings.clone());
        }
        spawn_local(self.groups.run(agent.engine.clone(), agent.hardware(&source()), self.npus.hints));
        spawn_local(agent.op_runner(&[source()], self.npus.settings, self.deadline).serve());
        Ok(())
    }

    fn awaited_source(&self, snapshot: &Snapshot) -> Option<SourceName> {
        let is_due = *self.npus.switches.borrow() != Switches::Off
            && snapshot.sources.get(&source()) == Some(&Sight::Seeing);
        Some(crate::switches::source()).filter(|it| is_due && !snapshot.sources.contains_key(it))
    }

    fn doctor(&self, examination: &Examination, findings: &mut Findings) {
        let Some(status) = examination.status else { return };
        if let Some(Ok(npus)) =
            examination.descriptions.get(&source()).map(|json| serde_json::from_str::<Hardware>(json))
        {
            findings.ok(
                Topic::Driver,
                format!("Ascend {}", npus.driver_version.as_deref().unwrap_or("of an unknown version")),
            );
        }
        let file =
            || Some(fs::canonicalize(self.npus.settings.library.as_ref()?).ok()?.display().to_string());
        findings.library(status, crate::NAME, "npu-smi info", FIXES, file);
        findings.library(status, crate::switches::NAME, "npu-smi info", FIXES, || None);
    }
}
