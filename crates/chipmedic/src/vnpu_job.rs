//! The child process that lists, creates or destroys vNPUs.
//!
//! As with an errand, its standard input is a socket: one [`Order`] comes in, one `Report` goes out.

use std::path::PathBuf;

use anyhow::{Context, anyhow};
use chipmedic_ascend::{
    dcmi::{Repairer, Settings, Splitter},
    hardware::Hardware,
    vnpu::{Job, Report},
};
use serde::{Deserialize, Serialize};

use crate::{errand, probe};

#[derive(Debug, Serialize, Deserialize)]
pub struct Order {
    pub settings: Settings,
    pub sim: Option<PathBuf>,
    pub hardware: Option<Hardware>,
    pub state_dir: PathBuf,
    pub job: Job,
}

pub fn main() -> anyhow::Result<()> {
    let (order, mut agent) = probe::take_order::<Order>()?;
    let report = order.run().unwrap_or_else(|cause| Report::failed(format!("{cause:#}")));
    Ok(probe::write_line(&mut agent, &report)?)
}

impl Order {
    fn run(self) -> anyhow::Result<Report> {
        // The lock of resets, so that neither begins while a process is stuck in the other.
        let changed = self.job.changes().map(|chip| chip.device_id());
        let _locks = errand::lock_devices(&self.state_dir, &changed)?;
        let hardware = self.hardware.context("the hardware is not known yet")?;
        let repairer = Repairer::open(&self.settings, probe::simulated_dcmi(self.sim.as_deref())?, hardware);
        Ok(Splitter(repairer.map_err(|cause| anyhow!(cause))?).carry_out(&self.job))
    }
}
