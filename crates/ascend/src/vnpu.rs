//! What the agent may ask of the driver about vNPUs. Each job runs in a process of its own.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::hardware::{PhysicalId, Vnpu};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Job {
    List(Vec<PhysicalId>),
    Create {
        chip: PhysicalId,
        template: String,
    },
    /// Spares a vNPU that the driver says is in a container, and one that has only taken over the id.
    Destroy {
        chip: PhysicalId,
        vnpus: Vec<Vnpu>,
    },
}

impl Job {
    /// The chip that must not be reset meanwhile.
    pub fn changes(&self) -> Option<PhysicalId> {
        match self {
            Job::List(_) => None,
            Job::Create { chip, .. } | Job::Destroy { chip, .. } => Some(*chip),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub created: Option<Vnpu>,
    /// What each of the job's chips has now. One that did not say is left out.
    pub chips: BTreeMap<PhysicalId, Vec<Vnpu>>,
    /// The first thing that was not done, and why.
    pub failure: Option<String>,
}

impl Report {
    pub fn failed(cause: String) -> Self {
        Self { failure: Some(cause), ..Self::default() }
    }
}
