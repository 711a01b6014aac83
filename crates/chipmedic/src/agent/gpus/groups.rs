//! Tells the core which GPUs are reset together.

use std::time::Duration;

use chipmedic_core::{Group, Level, Method, News};
use chipmedic_nvidia::nvml::{self, ResetCommand};
use tokio::time::sleep;
use tracing::{info, warn};

use super::{Described, GpuRecovery};
use crate::{agent::engine::EngineHandle, config::Mode, host::Host};

/// The driver's tools may be installed after we start.
const LOOK_AGAIN: Duration = Duration::from_secs(30);

pub struct Informer {
    pub recovery: GpuRecovery,
    pub mode: Mode,
    pub host: Host,
    /// None where NVML is no source.
    pub command: Option<ResetCommand>,
}

impl Informer {
    pub async fn run(self, engine: EngineHandle, mut described: Described) {
        // With no group, nobody is evicted for a reset that cannot follow.
        if let Err(cause) = self.check_means() {
            warn!("no GPU is reset: {cause}");
            engine.hear(News::Groups(Vec::new())).await;
            while self.check_means().is_err() {
                sleep(self.host.clock.real(LOOK_AGAIN)).await;
            }
            info!("GPUs can be reset now");
        }
        let group = |devices| Group {
            devices,
            methods: vec![Method::InBand],
            at_once_from: Some(Level::ResetIdle),
            drains: false,
            evicts: self.recovery.evicts,
        };
        loop {
            let groups = described.borrow_and_update().as_ref().map(|hardware| hardware.reset_groups());
            if let Some(groups) = groups {
                engine.hear(News::Groups(groups.into_iter().map(group).collect())).await;
            }
            if described.changed().await.is_err() {
                return;
            }
        }
    }

    /// The other modes only say what this one would do.
    fn check_means(&self) -> Result<(), String> {
        if self.mode != Mode::Recover {
            return Ok(());
        }
        if self.host.sim.is_none() && !rustix::process::geteuid().is_root() {
            return Err("the agent is not root".to_owned());
        }
        let command = self.command.as_ref().ok_or("that needs NVML, which is not in use")?;
        command.check().map_err(|cause| format!("{cause}; set reset_command under [nvml]"))?;
        nvml::check_pid_namespace(&self.host.root).map_err(|cause| format!("{cause}; its pod needs hostPID"))
    }
}
