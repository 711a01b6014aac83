//! Keeps a GPU out of service while it lacks the MIG instances that our reset destroyed.

use chipmedic_agent::{engine::EngineHandle, sources::ProbeFilter};
use chipmedic_core::{Code, Input, Sight, Visibility};

use crate::{
    nvml::{self, Restorations},
    rules::{Assessment, vocabulary as words},
};

pub fn code() -> Code {
    Code::new("gpu", "MIG_NOT_RESTORED")
}

/// Adds the finding to a source's readings. During the reset itself, the core ignores it.
pub struct MissingInstances {
    pub restorations: Restorations,
    /// Set for DCGM, which reports it only while NVML cannot. DCGM may be stopped, and its report would then stay.
    pub stands_in: Option<EngineHandle>,
}

impl ProbeFilter for MissingInstances {
    fn admit(&self, mut input: Input) -> Option<Input> {
        let sees_nvml = |engine: &EngineHandle| {
            engine.latest().snapshot.sources.get(&nvml::source()) == Some(&Sight::Seeing)
        };
        let Input::Reading(reading) = &mut input else { return Some(input) };
        if self.stands_in.as_ref().is_some_and(sees_nvml) {
            return Some(input);
        }
        for sighting in reading.devices.iter().filter(|it| matches!(it.visibility, Visibility::Readable(_))) {
            if let Some((restoration, index)) =
                self.restorations.get(&sighting.info.id).zip(sighting.info.index)
            {
                let mut found = Assessment::new(&sighting.info.id, index.0);
                found.judge(words::driver_check(), code(), Some(true), restoration.complaint());
                reading.findings.append(&mut found.findings);
            }
        }
        Some(input)
    }
}
