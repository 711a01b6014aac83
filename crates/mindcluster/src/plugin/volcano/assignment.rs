//! Reads from a pod's annotation which devices Volcano has assigned to it.

use std::collections::BTreeSet;

use chipmedic_ascend::hardware::{CardType, LogicId, PhysicalId};
use chipmedic_kubernetes::Pod;

use crate::{
    Slicing,
    plugin::{
        cores::CoreRequest,
        refusal::AnnotationProblem,
        view::{PER_CHIP, View},
    },
};

/// The type's usual name. Volcano may go on using it on a node whose names are customized.
fn usual_type<'a>(view: &'a View) -> Option<&'a str> {
    view.names.devices.iter().find(|it| it.resource == view.names.base_resource)?.socket.strip_suffix(".sock")
}

pub fn annotation<'a>(view: &View, pod: &'a Pod) -> Option<&'a String> {
    let usual = || pod.annotations.get(&format!("huawei.com/{}", usual_type(view)?));
    pod.annotations.get(&view.base_resource().0).or_else(usual)
}

/// None without Volcano, or if it has not validly placed the pod.
pub fn promised(view: &View, pod: &Pod) -> Option<Vec<String>> {
    if view.options.slicing == Slicing::DynamicVnpus {
        return Some(
            CoreRequest::of(view, pod).ok()?.chips().iter().map(|chip| view.names.chip_name(*chip)).collect(),
        );
    }
    view.options.volcano.then(|| assigned(view, pod).ok()).flatten()
}

/// The real devices that Volcano has assigned to the whole pod, in its order. A softly shared chip comes once
/// for each percent.
pub fn assigned(view: &View, pod: &Pod) -> Result<Vec<String>, AnnotationProblem> {
    let (mut devices, mut seen) = (Vec::new(), BTreeSet::new());
    for word in annotation(view, pod).ok_or(AnnotationProblem::Missing)?.split(',') {
        let name = real_name(view, word).ok_or_else(|| AnnotationProblem::Unknown(word.to_owned()))?;
        if !seen.insert(name) {
            return Err(AnnotationProblem::Twice(word.to_owned()));
        }
        devices.push(name.to_owned());
    }
    let (named, wanted) = (devices.len(), pod.peak_request(&view.base_resource()));
    if named == 1 && wanted <= PER_CHIP && view.is_softly_shared(&view.base_resource()) {
        return Ok(devices.into_iter().cycle().take(wanted).collect());
    }
    if named == wanted { Ok(devices) } else { Err(AnnotationProblem::Count { named, wanted }) }
}

fn real_name<'a>(view: &'a View, word: &str) -> Option<&'a str> {
    let hardware = &view.inventory.hardware;
    let number = || word.strip_prefix(usual_type(view)?)?.strip_prefix('-')?.parse::<u32>().ok();
    let device = if hardware.card == CardType::A5 {
        let logic = LogicId(number()?);
        view.device(&view.names.chip_name(hardware.chips.iter().find(|chip| chip.logic == logic)?.physical))
    } else {
        let renamed = || view.device(&view.names.chip_name(PhysicalId(number()?)));
        view.device(word).or_else(renamed)
    };
    device.filter(|it| it.resource == view.names.base_resource).map(|it| it.name.as_str())
}
