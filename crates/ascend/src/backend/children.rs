//! What the child processes do with Ascend's libraries.

use std::{fs::File, path::PathBuf};

use anyhow::{Context, anyhow};
use chipmedic_agent::{
    Host,
    child::Request,
    evidence::{BoardReader, BoardReadings, ReadBoards},
    repair::{OpRequest, ResetSettings, locks::lock_devices},
    sources::{ProbeSettings, ProbeStart},
};
use chipmedic_core::{Outcome, Probe};
use serde::{Deserialize, Serialize};

use crate::{
    dcmi::{DiePolicy, Repairer, Settings, Splitter, SwitchWatcher, Watcher},
    hardware::Hardware,
    source,
    vnpu::{Job, Report},
};

impl ProbeSettings for Settings {
    fn start(self, start: ProbeStart, host: &Host) -> anyhow::Result<Box<dyn Probe>> {
        Ok(Box::new(Watcher::new(self, host.linked(&source())?, start.known())))
    }
}

/// For the probe of an A3's switch chips.
#[derive(Serialize, Deserialize)]
pub struct SwitchSettings(pub Settings);

impl ProbeSettings for SwitchSettings {
    fn start(self, start: ProbeStart, host: &Host) -> anyhow::Result<Box<dyn Probe>> {
        Ok(Box::new(SwitchWatcher::new(self.0, host.linked(&source())?, start.known().unwrap_or_default())))
    }
}

fn repairer(settings: &Settings, hardware: Hardware, host: &Host) -> anyhow::Result<Repairer> {
    Repairer::open(settings, host.linked(&source())?, hardware).map_err(|cause| anyhow!(cause))
}

impl ResetSettings for Settings {
    fn carry_out(op: &OpRequest<Self>, host: &Host, _: &[File]) -> anyhow::Result<Outcome> {
        Ok(op.run(&repairer(&op.settings, op.hardware()?, host)?, host))
    }
}

impl BoardReader for Settings {
    fn read_boards(request: &ReadBoards<Self>, host: &Host) -> anyhow::Result<BoardReadings> {
        let description = request.description.as_deref().context("the hardware is not known yet")?;
        let repairer = repairer(&request.settings, serde_json::from_str(description)?, host)?;
        Ok(request.devices.iter().map(|it| (it.id.clone(), repairer.read_board(&it.id))).collect())
    }
}

/// Lists, creates or destroys vNPUs.
#[derive(Serialize, Deserialize)]
pub struct VnpuRequest {
    pub settings: Settings,
    pub hardware: Option<Hardware>,
    pub state_dir: PathBuf,
    pub job: Job,
}

impl Request for VnpuRequest {
    type Reply = Report;

    fn serve(self, host: &Host) -> Report {
        let carry_out = || {
            // It takes the lock of resets, so that neither begins while a process is stuck in the other.
            let _locks = lock_devices(&self.state_dir, &self.job.changes().map(|chip| chip.device_id()))?;
            let hardware = self.hardware.context("the hardware is not known yet")?;
            anyhow::Ok(Splitter(repairer(&self.settings, hardware, host)?).carry_out(&self.job))
        };
        carry_out().unwrap_or_else(|cause| Report::failed(format!("{cause:#}")))
    }
}

#[derive(Serialize, Deserialize)]
pub struct SetDiePolicy(pub Settings, pub DiePolicy);

impl Request for SetDiePolicy {
    type Reply = Result<(), String>;

    fn serve(self, host: &Host) -> Self::Reply {
        self.1.set(&self.0, host.linked(&source()).map_err(|cause| format!("{cause:#}"))?)
    }
}
