//! The child process that sets an A3's die policy: one [`Order`] comes in, and one result goes out.

use std::path::PathBuf;

use chipmedic_ascend::dcmi::{DiePolicy, Settings};
use serde::{Deserialize, Serialize};

use crate::probe;

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub settings: Settings,
    pub sim: Option<PathBuf>,
    pub policy: DiePolicy,
}

pub fn main() -> anyhow::Result<()> {
    let (Order { settings, sim, policy }, mut agent) = probe::take_order()?;
    let outcome = policy.set(&settings, probe::simulated_dcmi(sim.as_deref())?);
    Ok(probe::write_line(&mut agent, &outcome)?)
}
