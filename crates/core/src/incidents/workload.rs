//! Who was on a device when it failed.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Its serde form is stored, and is the JSON of `incidents`. Its texts are foreign.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Workload {
    Pod {
        namespace: String,
        name: String,
        uid: String,
        owner: Option<PodOwner>,
    },
    Slurm {
        job: String,
        user: Option<String>,
    },
    /// A process that belongs to no pod and no Slurm job.
    Process {
        pid: i32,
        name: String,
        user: Option<String>,
    },
}

/// The job that a pod belongs to, such as a `JobSet`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PodOwner {
    pub kind: String,
    pub name: String,
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let of = |user: &Option<String>| user.as_ref().map(|it| format!(" of {it}")).unwrap_or_default();
        let text = match self {
            Self::Pod { namespace, name, owner, .. } => {
                let owner = owner.as_ref().map(|it| format!("{} {}", it.kind, it.name));
                format!("pod {namespace}/{name}{}", of(&owner))
            }
            Self::Slurm { job, user } => format!("Slurm job {job}{}", of(user)),
            Self::Process { pid, name, user } => format!("process {pid} ({name}){}", of(user)),
        };
        f.pad(&crate::printable(&text))
    }
}
