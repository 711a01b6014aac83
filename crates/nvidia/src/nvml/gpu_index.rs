//! Keeps the description of the GPUs up to date, and uses it to identify GPUs that no longer answer.

use std::{fs, path::Path};

use chipmedic_core::{DeviceId, DeviceIndex, DeviceInfo, DeviceKind, PciAddress};

use super::sampler::{Answers, Identity};
use crate::{
    device,
    hardware::{Gpu, Hardware},
};

/// Returns the GPU at each of the driver's indices.
pub fn update(hardware: &mut Hardware, answers: &[Answers], pci_devices: &Path) -> Vec<DeviceInfo> {
    let identities = || answers.iter().filter_map(|it| it.identity.as_ref());
    let mut unlisted = std::mem::take(&mut hardware.gpus);
    let is_seen = |gpu: &Gpu| identities().any(|it| it.id == gpu.id);
    // No known GPU is here, so the state came from another machine, as with a disk image.
    if identities().count() == answers.len() && !unlisted.iter().any(is_seen) {
        unlisted.clear();
    }
    unlisted.retain(|gpu| is_seen(gpu) || gpu.pci.is_none() || identities().all(|it| it.pci != gpu.pci));
    // Indices close up behind a GPU that goes, so the old ones tell only while no GPU has moved.
    let kept_index = |gpu: &Gpu| {
        let now = answers.get(gpu.index.0 as usize).and_then(|it| it.identity.as_ref());
        !is_seen(gpu) || now.is_some_and(|it| it.id == gpu.id)
    };
    let are_indices_steady = unlisted.iter().all(kept_index);

    let mut infos = Vec::new();
    for (index, answers) in (0..).map(DeviceIndex).zip(answers) {
        let place = unlisted.iter().position(|gpu| match &answers.identity {
            Some(identity) => gpu.id == identity.id,
            None => are_indices_steady && gpu.index == index,
        });
        let earlier = place.map(|place| unlisted.remove(place));
        let gpu = match &answers.identity {
            Some(identity) => Some(describe(index, identity, answers, earlier, pci_devices)),
            None => earlier,
        };
        let model = answers.identity.as_ref().and_then(|it| it.model.clone());
        let unknown = DeviceInfo { model, ..device::numbered(DeviceKind::Accelerator, index) };
        let (id, pci): (DeviceId, _) =
            gpu.as_ref().map_or((unknown.id.clone(), None), |it| (it.id.clone(), it.pci));
        infos.push(DeviceInfo { id, pci, ..unknown });
        hardware.gpus.extend(gpu);
    }
    // GPUs that the driver no longer lists come last, so that an index finds the GPU that had it most recently.
    for mut gpu in unlisted {
        gpu.minor.take_if(|minor| hardware.gpus.iter().any(|other| other.minor == Some(*minor)));
        hardware.gpus.push(gpu);
    }
    infos
}

fn describe(
    index: DeviceIndex,
    identity: &Identity,
    answers: &Answers,
    earlier: Option<Gpu>,
    pci_devices: &Path,
) -> Gpu {
    let earlier = earlier.filter(|earlier| identity.pci.is_none() || earlier.pci == identity.pci);
    let mut gpu = earlier.unwrap_or_else(|| Gpu::new(identity.id.clone(), index, identity.pci));
    (gpu.index, gpu.minor) = (index, identity.minor.or(gpu.minor));
    gpu.wiring.resets_alone |= identity.resets_alone;
    if let Some(survey) = &answers.survey {
        gpu.numa_node = gpu.pci.and_then(|pci| numa_node(pci_devices, pci));
        if let Some(instances) = survey.instances.as_ref().ok().filter(|it| **it != gpu.instances) {
            (gpu.instances, gpu.mig.layout) = (instances.clone(), None);
        }
        gpu.mig.layout = answers.mig_layout.clone().or(gpu.mig.layout);
        gpu.wiring.peers.extend(&survey.link_ends);
        gpu.wiring.learn(&survey.links, survey.fabric_state, survey.watts);
        if !gpu.wiring.is_on_switches && survey.fabric_state.is_set() {
            gpu.wiring.is_on_switches = device::is_on_bus(pci_devices, DeviceKind::Switch);
        }
        gpu.wiring.lanes = gpu.wiring.lanes.max(survey.lanes.number());
    }
    gpu
}

/// The kernel says -1 where there is none.
fn numa_node(pci_devices: &Path, pci: PciAddress) -> Option<u32> {
    fs::read_to_string(pci_devices.join(pci.to_string()).join("numa_node")).ok()?.trim().parse().ok()
}
