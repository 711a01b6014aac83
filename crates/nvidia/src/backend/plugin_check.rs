//! `doctor`'s check that a container would get each GPU from our device plugin.

use std::collections::BTreeMap;

use chipmedic_agent::backend::{Examination, Findings, Offer, Topic};
use chipmedic_core::DeviceKind;

use super::gpu_index::offer;
use crate::{container, device, hardware::Hardware, installation::NodeFiles, nvml};

pub fn examine(examination: &Examination, findings: &mut Findings) {
    let (spec, status) = (examination.spec, examination.status);
    let Some((injection, status)) = spec.injection.zip(status).filter(|_| examination.tries_repair) else {
        return;
    };
    if NodeFiles::of(&spec.host).is_none() {
        let fix = "mount the node's root into the pod, and name that folder in CHIPMEDIC_HOST_ROOT";
        return findings.warn(Topic::Plugin, "it cannot see whether a container would get a GPU", fix);
    }
    let described = examination.descriptions.get(&nvml::source());
    let hardware: Hardware = described.and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default();
    let gpus = status
        .devices
        .iter()
        .filter(|it| it.kind == DeviceKind::Accelerator && it.vendor == device::vendor());
    let (names, offers): (Vec<&str>, Vec<Offer>) = gpus
        .map(|it| {
            let undescribed =
                || Offer { id: it.id.clone(), minor: None, numa_node: None, obstacle: None, slices: None };
            (it.name.as_str(), hardware.gpu(&it.id).map_or_else(undescribed, offer))
        })
        .unzip();
    let edits = container::edits(&spec.host, &offers, injection)
        .unwrap_or_else(|cause| vec![Err(cause); offers.len()]);
    let mut refused = BTreeMap::<String, Vec<&str>>::new();
    for ((name, offer), edits) in names.into_iter().zip(&offers).zip(edits) {
        match (offer.obstacle, edits) {
            (Some(obstacle), _) => findings.warn(
                Topic::Plugin,
                format!("not offering {name}: it {obstacle}"),
                "relay NVIDIA's plugin instead",
            ),
            (None, Err(reason)) => refused.entry(reason).or_default().push(name),
            (None, Ok(_)) => {}
        }
    }
    if refused.is_empty() {
        findings.ok(Topic::Plugin, "the container runtime is set up to give a container its GPUs");
    }
    for (reason, names) in refused {
        let (cause, fix) = reason.rsplit_once("; ").unwrap_or((&reason, "correct that file"));
        findings.fail(Topic::Plugin, format!("not offering {}: {cause}", names.join(", ")), fix);
    }
}
