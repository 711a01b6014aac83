//! An agent that has no NVML on a node with GPUs is not ready.

use std::path::PathBuf;

use chipmedic_agent::{
    backend::{Backend, ReadinessCheck},
    sources::bus::Bus,
};
use chipmedic_core::{Binding, BlindCause, DeviceKind, Sight};

use super::Nvidia;
use crate::nvml;

/// A driver that is there but fails or hangs leaves the agent ready: reporting that is its work, and a sick
/// node must not hold up a rollout.
pub fn check(pci_devices: PathBuf) -> ReadinessCheck {
    Box::new(move |snapshot| {
        let Sight::Blind { cause: BlindCause::Unreachable(error), .. } =
            snapshot.sources.get(&nvml::source())?
        else {
            return None;
        };
        let needs_driver = || {
            let mut gpus = Bus::new(&pci_devices, |it| Nvidia.identify(it)).scan().unwrap_or_default();
            gpus.retain(|it| it.info.kind == DeviceKind::Accelerator);
            // A node that passes every GPU to virtual machines has no driver.
            gpus.is_empty() || gpus.iter().any(|it| it.binding != Binding::Foreign)
        };
        (nvml::is_absence(error) && needs_driver()).then(|| error.clone())
    })
}
