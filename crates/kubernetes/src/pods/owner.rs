//! The job that a pod belongs to, from the pod alone, so that it takes no right to read other objects.

use chipmedic_core::PodOwner;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

/// These own their pods through a Job or a StatefulSet, and put their name on each.
const BY_LABEL: [(&str, &str); 2] =
    [("jobset.sigs.k8s.io/jobset-name", "JobSet"), ("leaderworkerset.sigs.k8s.io/name", "LeaderWorkerSet")];

pub fn of(pod: &ObjectMeta) -> Option<PodOwner> {
    let controller = pod.owner_references.iter().flatten().find(|it| it.controller == Some(true))?;
    let by_label = BY_LABEL.iter().find_map(|(label, kind)| Some((*kind, pod.labels.as_ref()?.get(*label)?)));
    // Volcano's kind is `Job` too.
    let kind =
        if controller.api_version.starts_with("batch.volcano.sh/") { "VolcanoJob" } else { &controller.kind };
    let (kind, name) = by_label.unwrap_or((kind, &controller.name));
    Some(PodOwner { kind: kind.to_owned(), name: name.clone() })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    #[test]
    fn a_pods_owner_is_the_object_that_its_user_made() {
        let owner = |api: &str, kind: &str, labels: Value| {
            let other = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "other", "uid": "1"});
            let own = json!({"apiVersion": api, "kind": kind, "name": "near", "uid": "2", "controller": !api.is_empty()});
            let pod =
                serde_json::from_value(json!({"labels": labels, "ownerReferences": [other, own]})).unwrap();
            super::of(&pod).map(|it| format!("{} {}", it.kind, it.name)).unwrap_or_default()
        };
        assert_eq!(owner("batch/v1", "Job", json!({})), "Job near");
        assert_eq!(owner("batch/v1", "Job", json!({"jobset.sigs.k8s.io/jobset-name": "far"})), "JobSet far");
        let of_set = json!({"leaderworkerset.sigs.k8s.io/name": "far"});
        assert_eq!(owner("apps/v1", "StatefulSet", of_set), "LeaderWorkerSet far");
        assert_eq!(owner("kubeflow.org/v1", "PyTorchJob", json!({})), "PyTorchJob near");
        assert_eq!(owner("batch.volcano.sh/v1alpha1", "Job", json!({})), "VolcanoJob near");
        assert_eq!(owner("", "Job", json!({})), "");
    }
}
