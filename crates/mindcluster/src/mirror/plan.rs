//! What the node's pods mean for the mirror's folders.

use std::collections::BTreeSet;

use chipmedic_kubernetes::Pods;

use super::folder::{Folder, Kind};
use crate::{jobs::JobAddress, names::job_name};

#[derive(Debug, Default, PartialEq)]
pub(super) struct Plan {
    pub mirror: BTreeSet<Folder>,
    pub remove: BTreeSet<Folder>,
    /// A message for each pod whose names cannot be a folder's.
    pub refusals: BTreeSet<String>,
}

/// `existing` are the folders that may be on disk. While pods or card are unknown, nothing is touched.
pub(super) fn plan(pods: &Pods, resource: Option<&str>, existing: &BTreeSet<Folder>) -> Plan {
    let mut plan = Plan::default();
    let Some(resource) = resource.filter(|_| pods.is_listed()) else { return plan };
    // Any pod of a job may have its folders mounted, with or without NPUs.
    let mut present = BTreeSet::new();
    for pod in pods.iter() {
        let Some(name) = job_name(&pod.labels) else { continue };
        let wanted = pod.is_live() && pod.annotations.contains_key(resource);
        let job = JobAddress::new(&pod.namespace, name);
        match &job {
            Some(job) if wanted => {
                plan.mirror.extend(Kind::ALL.map(|kind| Folder { job: job.clone(), kind }))
            }
            None if wanted => plan.refusals.extend([format!(
                "pod {:?} gets no mirrored files: its namespace and its job name {name:?} must be valid \
                 Kubernetes names",
                pod.full_name().to_string()
            )]),
            _ => {}
        }
        present.extend(job);
    }
    plan.remove = existing.iter().filter(|folder| !present.contains(&folder.job)).cloned().collect();
    plan
}

#[cfg(test)]
pub(super) mod tests {
    use chipmedic_kubernetes::{Pod, PodUid, pods::Phase};

    use super::*;

    pub const RESOURCE: &str = "huawei.com/npu";

    pub fn pod(namespace: &str, name: &str, job: &str) -> Pod {
        Pod {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            uid: PodUid(format!("{namespace}-{name}")),
            labels: [("volcano.sh/job-name".to_owned(), job.to_owned())].into(),
            annotations: [(RESOURCE.to_owned(), "npu-0".to_owned())].into(),
            ..Pod::default()
        }
    }

    fn folders(namespaces: &[&str]) -> BTreeSet<Folder> {
        let of = |namespace| {
            Kind::ALL.map(|kind| Folder { job: JobAddress::new(namespace, "train").unwrap(), kind })
        };
        namespaces.iter().copied().flat_map(of).collect()
    }

    #[test]
    fn jobs_are_told_apart_by_namespace_and_found_by_the_cards_own_key() {
        let pods = Pods::listed([pod("a", "w0", "train"), pod("a", "w1", "train"), pod("b", "w0", "train")]);
        let expected = Plan { mirror: folders(&["a", "b"]), remove: folders(&["c"]), ..Plan::default() };
        assert_eq!(plan(&pods, Some(RESOURCE), &folders(&["a", "c"])), expected);
        assert_eq!(plan(&pods, Some("huawei.com/Ascend910"), &folders(&[])), Plan::default());
    }

    #[test]
    fn folders_stay_while_any_pod_of_the_job_may_be_here() {
        let ended = Pod { phase: Phase::Ended, ..pod("a", "w0", "train") };
        let launcher = Pod { annotations: [].into(), ..pod("a", "launcher", "train") };
        for (pods, resource) in [
            (Pods::default(), Some(RESOURCE)),
            (Pods::listed([]), None),
            (Pods::listed([ended]), Some(RESOURCE)),
            (Pods::listed([launcher]), Some(RESOURCE)),
        ] {
            assert_eq!(plan(&pods, resource, &folders(&["a"])), Plan::default(), "{pods:?}");
        }
    }

    #[test]
    fn a_hostile_name_is_refused_and_affects_no_other_pod() {
        let long = "x".repeat(64);
        let jobs =
            ["../../etc", "x/../y", "..", "a,b=c", "a\nb", "a\0b", &long].map(|job| pod("a", "bad", job));
        for bad in
            jobs.into_iter().chain(["..", "/etc", "a.b", ""].map(|namespace| pod(namespace, "bad", "j")))
        {
            let plan = plan(&Pods::listed([bad, pod("a", "w0", "train")]), Some(RESOURCE), &folders(&[]));
            assert_eq!((plan.mirror, plan.refusals.len()), (folders(&["a"]), 1));
            assert!(plan.refusals.iter().all(|message| message.contains("/bad") && !message.contains('\n')));
        }
    }
}
