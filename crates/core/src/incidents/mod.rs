//! Groups the history into incidents. It reads only events and snapshots, and decides nothing.

mod incident;
mod journal;
mod outages;
mod workload;

pub use self::{
    incident::{Action, Annotation, Incident, IncidentFault, IncidentKind, Outage},
    journal::Journal,
    workload::{PodOwner, Workload},
};
