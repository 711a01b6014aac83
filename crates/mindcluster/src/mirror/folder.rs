//! Which ConfigMap of which job goes where.

use std::fmt;

use crate::jobs::JobAddress;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Reset,
    DataTrace,
}

impl Kind {
    pub(super) const ALL: [Kind; 2] = [Kind::Reset, Kind::DataTrace];

    pub(super) fn parent(self) -> &'static str {
        match self {
            Kind::Reset => "/user/restore/reset",
            Kind::DataTrace => "/user/cluster-info/datatrace-config",
        }
    }

    /// In the order of writing: a job that acts on `reset.json` finds the matching `restartType`.
    pub(super) fn keys(self) -> &'static [&'static str] {
        match self {
            Kind::Reset => &["restartType", "reset.json"],
            Kind::DataTrace => &["profilingSwitch"],
        }
    }

    fn prefix(self) -> &'static str {
        match self {
            Kind::Reset => "reset-config-",
            Kind::DataTrace => "data-trace-",
        }
    }
}

/// Displays as its name within its kind's parent.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Folder {
    pub job: JobAddress,
    pub kind: Kind,
}

impl Folder {
    /// None for a name that the mirror would not have given.
    pub(super) fn named(kind: Kind, name: &str) -> Option<Folder> {
        let (namespace, config_map) = name.split_once('.')?;
        Some(Folder { job: JobAddress::new(namespace, config_map.strip_prefix(kind.prefix())?)?, kind })
    }

    pub(super) fn namespace(&self) -> &str {
        self.job.namespace()
    }

    pub(super) fn config_map(&self) -> String {
        format!("{}{}", self.kind.prefix(), self.job.name())
    }
}

impl fmt::Display for Folder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.namespace(), self.config_map())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_a_pods_names_make_one_folder_of_its_own_or_none() {
        chipmedic_fuzz::text_mutations(&["team-a/train_7.b"], |text| {
            let Some(job) = JobAddress::parse(&chipmedic_core::JobName::new(text)) else { return };
            let folder = Folder { job, kind: Kind::Reset };
            let name = folder.to_string();
            chipmedic_fuzz::assert_plain(&name);
            assert!(!name.contains('/') && !name.starts_with('.') && name.len() <= 255, "{name}");
            assert_eq!(Folder::named(Kind::Reset, &name), Some(folder));
        });
    }
}
