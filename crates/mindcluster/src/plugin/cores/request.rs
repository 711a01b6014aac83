//! What Volcano has assigned to a pod: `3-vir04`, or `0,1`.

use chipmedic_ascend::hardware::PhysicalId;
use chipmedic_kubernetes::Pod;

use super::per_chip;
use crate::{
    names::type_suffix,
    plugin::{
        refusal::AnnotationProblem,
        view::{CORE_RESOURCE, View},
    },
};

#[derive(Clone, Debug, PartialEq)]
pub enum CoreRequest {
    Chips(Vec<PhysicalId>),
    Vnpu { chip: PhysicalId, template: String },
}

impl CoreRequest {
    /// The assignment must be just what the pod asks for, and no container may ask for a part of a device.
    pub fn of(view: &View, pod: &Pod) -> Result<Self, AnnotationProblem> {
        let text = pod.annotations.get(CORE_RESOURCE).ok_or(AnnotationProblem::Missing)?;
        let (hardware, unknown) = (&view.inventory.hardware, || AnnotationProblem::Unknown(text.clone()));
        let chip = |word: &str| {
            let chip = word.parse().ok().and_then(|number| hardware.chip(PhysicalId(number)));
            chip.map(|chip| chip.physical).ok_or_else(unknown)
        };
        let (request, each) = match text.split_once('-') {
            Some((word, template)) => {
                let chip = chip(word)?;
                let cores = cores_of(template).ok_or_else(|| AnnotationProblem::Template(template.into()))?;
                (Self::Vnpu { chip, template: template.to_owned() }, cores)
            }
            None => {
                let mut chips = Vec::new();
                for word in text.split(',') {
                    if chips.contains(&chip(word)?) {
                        return Err(AnnotationProblem::Twice(word.to_owned()));
                    }
                    chips.push(chip(word)?);
                }
                (Self::Chips(chips), per_chip(hardware).ok_or_else(unknown)?)
            }
        };
        let resource = CORE_RESOURCE.into();
        let (named, wanted) = (request.chips().len() * each, pod.peak_request(&resource));
        if named != wanted {
            return Err(AnnotationProblem::Cores { text: text.clone(), named, wanted });
        }
        match pod.requests(&resource).find(|(_, count)| count % each != 0) {
            Some((_, wanted)) => Err(AnnotationProblem::PartOfDevice { each, wanted }),
            None => Ok(request),
        }
    }

    pub fn chips(&self) -> &[PhysicalId] {
        match self {
            Self::Chips(chips) => chips,
            Self::Vnpu { chip, .. } => std::slice::from_ref(chip),
        }
    }
}

/// None for a template that has no name in Kubernetes.
pub fn cores_of(template: &str) -> Option<usize> {
    type_suffix(template)?.split_once('c')?.0.parse().ok()
}
