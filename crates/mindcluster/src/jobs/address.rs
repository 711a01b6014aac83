//! A job's namespace and name, checked.

use chipmedic_core::JobName;
use chipmedic_kubernetes::Pod;

use crate::names::{is_label_value, job_name};

/// Both names are safe in a path and in a field selector.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct JobAddress {
    namespace: String,
    name: String,
}

impl JobAddress {
    /// Takes what Kubernetes allows in a namespace and in a label's value. The namespace has no dot, so no
    /// two jobs share a folder.
    pub fn new(namespace: &str, name: &str) -> Option<Self> {
        (is_label_value(namespace) && !namespace.contains(['_', '.']) && is_label_value(name))
            .then(|| Self { namespace: namespace.to_owned(), name: name.to_owned() })
    }

    pub fn of(pod: &Pod) -> Option<Self> {
        Self::new(&pod.namespace, job_name(&pod.labels)?)
    }

    pub fn parse(job: &JobName) -> Option<Self> {
        job.as_str().split_once('/').and_then(|(namespace, name)| Self::new(namespace, name))
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    pub fn name(&self) -> &str {
        &self.name
    }
}

impl From<JobAddress> for JobName {
    fn from(JobAddress { namespace, name }: JobAddress) -> Self {
        JobName::new(format!("{namespace}/{name}"))
    }
}
