//! The child's side of one operation on devices.

use std::{fs::File, path::PathBuf};

use anyhow::Context;
use chipmedic_core::{DeviceOp, Outcome, PciAddress, ResetDriver};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::locks::lock_devices;
use crate::{Host, child::Request};

/// What a backend needs to open its `ResetDriver`. It lists `OpRequest<Self>` in `Backend::handlers`.
pub trait ResetSettings: Clone + Serialize + DeserializeOwned {
    /// True if a reset decides for itself when it may die with the agent, since it has something to undo.
    const RESETS_MAY_OUTLIVE_AGENT: bool = false;

    /// Opens the driver and calls [`OpRequest::run`] with it. This runs in the child, which holds `locks`.
    fn carry_out(request: &OpRequest<Self>, host: &Host, locks: &[File]) -> anyhow::Result<Outcome>;
}

#[derive(Serialize, Deserialize)]
pub struct OpRequest<S> {
    pub settings: S,
    pub state_dir: PathBuf,
    pub op: DeviceOp,
    pub(super) description: Option<String>,
}

impl<S> OpRequest<S> {
    /// The probe's latest description of the hardware.
    pub fn hardware<T: DeserializeOwned>(&self) -> anyhow::Result<T> {
        Ok(serde_json::from_str(self.description.as_deref().context("the hardware is not known yet")?)?)
    }

    pub fn is_reset(&self) -> bool {
        matches!(self.op, DeviceOp::Reset { .. })
    }

    pub fn run(&self, driver: &dyn ResetDriver, host: &Host) -> Outcome {
        let is_on_bus = |at: PciAddress| host.pci_devices.join(at.to_string()).try_exists().unwrap_or(true);
        self.op.run(driver, &is_on_bus)
    }
}

impl<S: ResetSettings> Request for OpRequest<S> {
    type Reply = Outcome;

    fn serve(self, host: &Host) -> Outcome {
        let locks = match &self.op {
            DeviceOp::Survey(group)
            | DeviceOp::Inspect { group, .. }
            | DeviceOp::Foresee { group, .. }
            | DeviceOp::Reset { group, .. } => lock_devices(&self.state_dir, group),
            DeviceOp::Rescan(_) | DeviceOp::CheckBoot(_) => Ok(Vec::new()),
        };
        match locks {
            Err(cause) if self.is_reset() => Outcome::NotTried(format!("{cause:#}")),
            locks => locks
                .and_then(|locks| S::carry_out(&self, host, &locks))
                .unwrap_or_else(|cause| Outcome::Failed(format!("{cause:#}"))),
        }
    }

    fn may_outlive_agent(&self) -> bool {
        S::RESETS_MAY_OUTLIVE_AGENT && self.is_reset()
    }
}
