//! Why an Allocate fails. The pod's owner reads it in the pod's status.

use chipmedic_ascend::hardware::PhysicalId;
use chipmedic_kubernetes::{PodName, ResourceName};

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("this node's NPUs are not known yet")]
    NoInventory,
    #[error("this node no longer has {0}")]
    Gone(String),
    #[error("{0} is withdrawn from service; `chipmedic status` on the node tells why")]
    Withdrawn(String),
    #[error("a container can have one vNPU, not {0}")]
    SeveralVnpus(usize),
    #[error("cannot create a vNPU of template {template} on npu{chip}: {cause}")]
    NotCreated { template: String, chip: PhysicalId, cause: String },
    #[error("Volcano has assigned a whole chip, but {0}")]
    Split(String),
    #[error("/dev/davinci_manager is missing: is the NPU driver loaded?")]
    NoManager,
    #[error("{0} is missing, and this board's containers need it")]
    NoNode(String),
    #[error(transparent)]
    SoftShare(#[from] ShareProblem),
    #[error(
        "found no pod to which Volcano has assigned {count} of {resource}; is its schedulerName volcano?"
    )]
    NoPod { resource: ResourceName, count: usize },
    #[error("cannot learn which NPUs Volcano has assigned: {0}")]
    NoPodList(String),
    #[error("annotation {resource} of pod {pod} {problem}")]
    Annotation { resource: ResourceName, pod: PodName, problem: AnnotationProblem },
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum AnnotationProblem {
    #[error("is missing; is its schedulerName volcano?")]
    Missing,
    #[error("names {0:?}, which this node does not offer")]
    Unknown(String),
    #[error("names {0} twice")]
    Twice(String),
    #[error("names {named} NPUs, but the pod asks for {wanted}")]
    Count { named: usize, wanted: usize },
    #[error("names the unknown vNPU template {0:?}")]
    Template(String),
    #[error("is {text:?}, which makes {named} AI cores, but the pod asks for {wanted}")]
    Cores { text: String, named: usize, wanted: usize },
    #[error("names devices of {each} AI cores each, but a container asks for {wanted}")]
    PartOfDevice { each: usize, wanted: usize },
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ShareProblem {
    #[error("this node shares its NPUs, so pod {pod} needs the annotation {key}")]
    Missing { pod: PodName, key: &'static str },
    #[error("annotation {key} of pod {pod} must be {expected}, not {given:?}")]
    Value { pod: PodName, key: &'static str, expected: &'static str, given: String },
    #[error("pod {pod} asks for {asked} percent of an NPU, but its annotation {key} says {quota}")]
    Count { pod: PodName, key: &'static str, asked: usize, quota: usize },
    #[error("pod {0} can have a share of one NPU, but Volcano has assigned it several")]
    SeveralChips(PodName),
    #[error("neither the job's name nor the UID of pod {0} can name a folder")]
    Nameless(PodName),
    #[error("the driver has not told the die id of {0}")]
    NoDieId(String),
    #[error("cannot write {0}; is its folder mounted into the device plugin's pod?")]
    Disk(String),
}
