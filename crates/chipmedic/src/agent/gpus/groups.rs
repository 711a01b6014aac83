//! Tells the core which GPUs are reset together.

use chipmedic_core::{Group, Level, Method, Update};
use chipmedic_nvidia::nvml::{self, ResetCommand};
use tokio::task::spawn_blocking;
use tracing::warn;

use super::{Described, GpuRecovery};
use crate::{agent::engine::EngineHandle, config::Mode, host::Host};

pub struct GroupReporter {
    pub recovery: GpuRecovery,
    pub mode: Mode,
    pub host: Host,
    /// None where NVML is no source.
    pub command: Option<ResetCommand>,
}

impl GroupReporter {
    pub async fn run(self, engine: EngineHandle, mut described: Described) {
        // The other modes only say what this one would do.
        if self.mode == Mode::Recover {
            let Some(command) = self.command else {
                warn!("no GPU is reset: that needs NVML, which is not in use");
                return engine.update(Update::Groups(Vec::new())).await;
            };
            // Only an early word: each reset asks again before it evicts anybody.
            spawn_blocking(move || {
                nvml::check_means(&self.host.root, &command).inspect_err(|it| warn!("no GPU is reset: {it}"))
            });
        }
        let group = |devices| Group {
            devices,
            methods: vec![Method::InBand],
            at_once_from: Some(Level::ResetIdle),
            drains: None,
            evicts: self.recovery.evicts,
        };
        loop {
            let groups = described.borrow_and_update().as_ref().map(|hardware| hardware.reset_groups());
            if let Some(groups) = groups {
                engine.update(Update::Groups(groups.into_iter().map(group).collect())).await;
            }
            if described.changed().await.is_err() {
                return;
            }
        }
    }
}
