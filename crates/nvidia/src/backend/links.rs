//! What a probe cannot know of NVLinks: that the far end has a fault of its own, or that a person accepts the wiring.

use chipmedic_agent::{
    engine::EngineHandle,
    sources::{ProbeFilter, ProbeHandle, pause},
    store::Document,
};
use chipmedic_core::{DeviceId, Finding, Input, Repair, Subject, Visibility};

use super::releases;
use crate::{
    dcgm::vocabulary::dcgm,
    hardware::{Hardware, LatestHardware},
};

const LINK_DOWN: &str = "NVLINK_DOWN";

/// A bridge is down at both ends. While one GPU awaits a repair for another reason, the other is not blamed:
/// its reset could not bring the link up.
pub struct FarEnds {
    pub engine: EngineHandle,
    pub hardware: LatestHardware,
}

impl FarEnds {
    fn excuses(&self, id: &DeviceId) -> bool {
        let Some(hardware) = self.hardware.borrow().clone() else { return false };
        let publication = self.engine.latest();
        publication.snapshot.devices.iter().any(|view| {
            let ends = hardware.gpu(id).zip(hardware.gpu(&view.device.info.id));
            let mut reports = view.faults.iter().flat_map(|fault| &fault.reports);
            ends.is_some_and(|(near, far)| near.links_to(far))
                && reports
                    .any(|it| it.claim.code != dcgm(LINK_DOWN) && it.level.effects().repair > Repair::Wait)
        })
    }
}

impl ProbeFilter for FarEnds {
    fn admit(&self, mut input: Input) -> Option<Input> {
        let Input::Reading(reading) = &mut input else { return Some(input) };
        let code = dcgm(LINK_DOWN);
        for sighting in &mut reading.devices {
            let subject = Subject::Device(sighting.info.id.clone());
            let is_its = |it: &Finding| it.subject == subject && it.claim.code == code;
            if let Visibility::Readable(verdict) = &mut sighting.visibility
                && reading.findings.iter().any(is_its)
                && self.excuses(&sighting.info.id)
            {
                reading.findings.retain(|finding| !is_its(finding));
                verdict.unjudged.insert(code.clone());
            }
        }
        Some(input)
    }
}

/// When a person releases a GPU whose links are down, as after a bridge was taken off, forget those links.
pub async fn forget_released(engine: EngineHandle, probes: Vec<ProbeHandle>) {
    let mut released = releases::follow(&engine, dcgm(LINK_DOWN));
    while let Some(id) = released.recv().await {
        forget(&engine, &probes, &id).await;
    }
}

async fn forget(engine: &EngineHandle, probes: &[ProbeHandle], id: &DeviceId) {
    let _pause = pause(probes).await;
    for ProbeHandle { source, description, .. } in probes {
        let stored =
            description.borrow().as_deref().and_then(|json| serde_json::from_str::<Hardware>(json).ok());
        let Some(mut hardware) = stored else { continue };
        for gpu in hardware.gpus.iter_mut().filter(|gpu| gpu.id == *id) {
            gpu.wiring.links.clear();
            gpu.wiring.peers.clear();
        }
        let json = serde_json::to_string(&hardware).ok();
        engine.save(&Document::description(source), &json).await;
        description.send_replace(json);
    }
}
