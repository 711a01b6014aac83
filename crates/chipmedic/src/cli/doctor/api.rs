//! The API server: whether it knows this node, and grants what the mode needs.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Context;
use k8s_openapi::api::{
    authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec},
    coordination::v1::Lease,
    core::v1::{Node, Pod},
};
use kube::{
    Api, Client,
    api::{ListParams, PostParams},
};
use tokio::time::timeout;

use super::{
    findings::{Findings, Topic},
    kubelet,
};
use crate::{
    agent::{Spec, cluster::GpuFence},
    cli::surroundings::Situation,
};

const ANSWER_WITHIN: Duration = Duration::from_secs(15);
/// As the GPU Operator and NVIDIA's own chart name them.
const RIVAL_CONTAINERS: [&str; 2] = ["nvidia-device-plugin", "nvidia-device-plugin-ctr"];

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Right {
    resource: &'static str,
    verb: &'static str,
    /// None for all.
    namespace: Option<String>,
    name: Option<String>,
}

pub async fn examine(spec: &Spec, findings: &mut Findings) {
    let client = match chipmedic_kubernetes::connect().await {
        Ok(Some(client)) => client,
        Ok(None) => return without_api(spec, findings),
        Err(cause) => {
            return findings.fail(
                Topic::Api,
                cause,
                "correct KUBECONFIG, or mount the pod's service account token",
            );
        }
    };
    let missing = match missing_rights(spec, &client).await {
        Ok(missing) => missing,
        Err(cause) => {
            let fix = "check the server's address and the credentials, and that no network policy or proxy is in the way";
            return findings.fail(
                Topic::Api,
                format!("cannot ask the API server: {}", cause.root_cause()),
                fix,
            );
        }
    };
    let name = &spec.node_name;
    match answer(Api::<Node>::all(client.clone()).get_opt(name)).await {
        Ok(Some(_)) => findings.ok(Topic::Api, format!("it knows the node {name}")),
        Ok(None) => findings.fail(
            Topic::Api,
            format!("it has no node {name}"),
            "set NODE_NAME to the name in `kubectl get nodes`",
        ),
        Err(_) if missing.iter().any(|right| (right.resource, right.verb) == ("nodes", "get")) => {}
        Err(cause) => findings.fail(
            Topic::Api,
            format!("cannot read the node {name}: {cause}"),
            "see the API server's log",
        ),
    }
    if missing.is_empty() {
        findings.ok(Topic::Rbac, format!("every right that {} mode needs", spec.mode.as_str()));
    } else {
        let fix = "add these to the agent's role; with the chart, set its value `mode` to this mode";
        findings.fail(Topic::Rbac, format!("it may not {}", describe(&missing)), fix);
    }
    if kubelet::offers_gpus(spec) {
        rival_pods(client, name, findings).await;
    }
}

fn without_api(spec: &Spec, findings: &mut Findings) {
    let fix = "set KUBECONFIG and NODE_NAME, for doctor as for the agent";
    if spec.mindcluster.as_ref().is_some_and(|options| options.publish) {
        findings.fail(Topic::Api, "[mindcluster] needs the Kubernetes API, and none is set", fix);
    } else if Situation::new(spec.mode, false, false).has_kubelet {
        findings.warn(
            Topic::Api,
            "this node has a kubelet, but no API is set, so nothing is reported there",
            fix,
        );
    }
}

async fn answer<T>(call: impl Future<Output = kube::Result<T>>) -> anyhow::Result<T> {
    Ok(timeout(ANSWER_WITHIN, call).await.ok().context("it does not answer")??)
}

fn needed_rights(spec: &Spec, brakes_namespace: Option<&str>) -> BTreeSet<Right> {
    let mut rights = BTreeSet::new();
    let mut need = |resource: &'static str, verbs: &'static str, namespace: Option<&str>| {
        for verb in verbs.split(' ') {
            // A role may be confined to these names.
            let name = match (resource, verb) {
                ("nodes" | "nodes/status", _) => Some(spec.node_name.clone()),
                ("leases", "update") => Some("chipmedic-brake".to_owned()),
                _ => None,
            };
            rights.insert(Right { resource, verb, namespace: namespace.map(str::to_owned), name });
        }
    };
    need("nodes", "get list watch", None);
    if let Some(cluster) = &spec.surroundings.cluster {
        if cluster.reports {
            need("nodes/status", "patch", None);
            need("events", "create", None);
        }
        if cluster.reports || cluster.repairs {
            need("pods", "list watch", None);
        }
        if cluster.repairs || cluster.gpu_fence == Some(GpuFence::Taint) {
            need("nodes", "patch", None);
        }
        if cluster.repairs {
            need("pods/eviction", "create", None);
        }
    }
    if brakes_namespace.is_some() {
        need("leases", "list create update", brakes_namespace);
    }
    if spec.mindcluster.as_ref().is_some_and(|options| options.publish) {
        need("pods", "list watch patch", None);
        need("nodes/status", "patch", None);
        need("configmaps", "get create update", Some("kube-system"));
        need("events", "create", None);
    }
    rights
}

/// A review is answered, and not stored.
async fn missing_rights(spec: &Spec, client: &Client) -> anyhow::Result<Vec<Right>> {
    let brake = spec.surroundings.brake.as_ref();
    let namespace = brake.map(|it| it.namespace.as_deref().unwrap_or(client.default_namespace()));
    let mut missing = Vec::new();
    for right in needed_rights(spec, namespace) {
        let (resource, subresource) = right.resource.split_once('/').unwrap_or((right.resource, ""));
        let attributes = ResourceAttributes {
            group: (resource == "leases").then(|| "coordination.k8s.io".to_owned()),
            resource: Some(resource.to_owned()),
            subresource: Some(subresource.to_owned()),
            verb: Some(right.verb.to_owned()),
            namespace: right.namespace.clone(),
            name: right.name.clone(),
            ..Default::default()
        };
        let question =
            SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..Default::default() };
        let review = SelfSubjectAccessReview { spec: question, ..Default::default() };
        let review = answer(Api::all(client.clone()).create(&PostParams::default(), &review)).await?;
        missing.extend((!review.status.is_some_and(|status| status.allowed)).then_some(right));
    }
    // The chart makes the brake's Leases, and withholds the right to make more.
    if let Some((brake, namespace)) = brake.zip(namespace) {
        let (leases, ours) = (
            Api::<Lease>::namespaced(client.clone(), namespace),
            ListParams::default().labels("chipmedic/brake"),
        );
        if answer(leases.list(&ours)).await.is_ok_and(|list| list.items.len() > brake.slots.get().into()) {
            missing.retain(|right| (right.resource, right.verb) != ("leases", "create"));
        }
    }
    Ok(missing)
}

fn describe(rights: &[Right]) -> String {
    let by_resource = rights.chunk_by(|a, b| a.resource == b.resource).filter_map(|run| {
        let (first, verbs) = (run.first()?, run.iter().map(|right| right.verb).collect::<Vec<_>>());
        let place = first.namespace.as_ref().map(|it| format!(" in {it}")).unwrap_or_default();
        Some(format!("{} {}{place}", verbs.join(", "), first.resource))
    });
    by_resource.collect::<Vec<_>>().join("; ")
}

/// A plugin whose socket we have taken over no longer shows in the kubelet's folder.
async fn rival_pods(client: Client, node: &str, findings: &mut Findings) {
    let here = ListParams::default().fields(&format!("spec.nodeName={node},status.phase=Running"));
    for pod in answer(Api::<Pod>::all(client).list(&here)).await.into_iter().flatten() {
        let mut containers = pod.spec.iter().flat_map(|spec| &spec.containers);
        if containers.any(|container| RIVAL_CONTAINERS.contains(&container.name.as_str())) {
            let (namespace, name) =
                (pod.metadata.namespace.unwrap_or_default(), pod.metadata.name.unwrap_or_default());
            findings.fail(
                Topic::Plugin,
                format!("NVIDIA's device plugin runs here too, as pod {namespace}/{name}"),
                "switch it off (devicePlugin.enabled=false in the GPU Operator), or set `gpu_plugin = \"off\"` under [kubernetes]",
            );
        }
    }
}
