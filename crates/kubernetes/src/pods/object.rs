//! A pod as the API server sends it. The fields that we do not use are skipped while parsing.

use std::collections::BTreeMap;

use k8s_openapi::{
    NamespaceResourceScope,
    api::core::v1::Toleration,
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
};
use serde::Deserialize;

use super::{Container, ContainerKind, Origin, Phase, Pod};
use crate::{PodUid, ResourceName, names::pod_condition};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PodObject {
    metadata: ObjectMeta,
    spec: Spec,
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    init_containers: Vec<ContainerObject>,
    containers: Vec<ContainerObject>,
    tolerations: Vec<Toleration>,
    resource_claims: Vec<ClaimReference>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimReference {
    resource_claim_name: Option<String>,
    /// Only where the scheduler has made the claim to serve extended resources.
    request_mappings: Vec<RequestMapping>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RequestMapping {
    container_name: String,
    resource_name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerObject {
    name: String,
    restart_policy: String,
    resources: Resources,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Resources {
    limits: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    start_time: Option<Time>,
    phase: String,
    reason: String,
    resource_claim_statuses: Vec<ClaimReference>,
    extended_resource_claim_status: ClaimReference,
    container_statuses: Vec<ContainerStatus>,
    conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    restart_count: u32,
}

impl k8s_openapi::Resource for PodObject {
    const API_VERSION: &'static str = "v1";
    const GROUP: &'static str = "";
    const KIND: &'static str = "Pod";
    const VERSION: &'static str = "v1";
    const URL_PATH_SEGMENT: &'static str = "pods";
    type Scope = NamespaceResourceScope;
}

impl k8s_openapi::Metadata for PodObject {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

impl From<PodObject> for Pod {
    fn from(PodObject { metadata, mut spec, status }: PodObject) -> Self {
        let owner = super::owner::of(&metadata);
        // No device plugin gives what a claim serves.
        for served in &status.extended_resource_claim_status.request_mappings {
            let containers = spec.init_containers.iter_mut().chain(&mut spec.containers);
            for container in containers.filter(|it| it.name == served.container_name) {
                container.resources.limits.remove(&served.resource_name);
            }
        }
        let claims = spec.resource_claims.into_iter().chain(status.resource_claim_statuses);
        let claims = claims.chain([status.extended_resource_claim_status]);
        let mut annotations = metadata.annotations.unwrap_or_default();
        // A copy of the whole manifest.
        annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
        let early = spec.init_containers.into_iter().map(|it| {
            let kind =
                if it.restart_policy == "Always" { ContainerKind::Sidecar } else { ContainerKind::Init };
            container(it, kind)
        });
        let main = spec.containers.into_iter().map(|it| container(it, ContainerKind::Main));
        let mut owners = metadata.owner_references.iter().flatten();
        let origin = if annotations.contains_key("kubernetes.io/config.mirror") {
            Origin::Static
        } else if owners.any(|owner| owner.kind == "DaemonSet" && owner.controller == Some(true)) {
            Origin::DaemonSet
        } else {
            Origin::Ordinary
        };
        Pod {
            origin,
            owner,
            has_failed_device: status.conditions.iter().any(|it| it.r#type == pod_condition::FAILED),
            restarts: status
                .container_statuses
                .iter()
                .fold(0, |sum, it| it.restart_count.saturating_add(sum)),
            tolerations: if origin == Origin::DaemonSet { spec.tolerations } else { Vec::new() },
            admitted: status.start_time.map(|time| time.0),
            namespace: metadata.namespace.unwrap_or_default(),
            name: metadata.name.unwrap_or_default(),
            uid: PodUid(metadata.uid.unwrap_or_default()),
            labels: metadata.labels.unwrap_or_default(),
            annotations,
            phase: match (status.phase.as_str(), status.reason.as_str()) {
                ("Succeeded" | "Failed", _) | (_, "UnexpectedAdmissionError") => Phase::Ended,
                ("Pending" | "", _) => Phase::Pending,
                _ => Phase::Running,
            },
            terminating: metadata.deletion_timestamp.is_some(),
            containers: early.chain(main).collect(),
            claims: claims.filter_map(|it| it.resource_claim_name).collect(),
        }
    }
}

fn container(object: ContainerObject, kind: ContainerKind) -> Container {
    let extended = object.resources.limits.into_iter().filter(|(name, _)| name.contains('/'));
    let limits = extended.filter_map(|(name, quantity)| Some((ResourceName(name), count(&quantity)?)));
    Container { name: object.name, kind, limits: limits.collect() }
}

/// The API server writes 1000 as `1k`.
pub fn count(quantity: &str) -> Option<usize> {
    match quantity.strip_suffix('k') {
        Some(thousands) => thousands.parse::<usize>().ok()?.checked_mul(1000),
        None => quantity.parse().ok(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_names_all_its_claims_and_asks_no_plugin_for_what_they_serve() {
        let container = |name| json!({"name": name, "resources": {"limits": {"example.com/chip": "1"}}});
        let served = json!({"containerName": "a", "resourceName": "example.com/chip"});
        let object = json!({
            "spec": {
                "containers": [container("a"), container("b")],
                "resourceClaims": [{"resourceClaimName": "shared"}, {"resourceClaimTemplateName": "template"}],
            },
            "status": {
                "resourceClaimStatuses": [{"resourceClaimName": "own"}, {}],
                "extendedResourceClaimStatus": {"resourceClaimName": "extended", "requestMappings": [served]},
            },
        });
        let pod = Pod::from(serde_json::from_value::<PodObject>(object).unwrap());
        assert_eq!(pod.claims, ["shared", "own", "extended"]);
        assert_eq!(pod.lasting_request(&"example.com/chip".into()), 1);
    }
}
