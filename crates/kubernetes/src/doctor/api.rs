//! The API server: whether it knows this node, and grants what the mode needs.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Context;
use chipmedic_agent::{
    backend::{Findings, PluginNames, Topic},
    config::Mode,
};
use k8s_openapi::api::{
    authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec},
    coordination::v1::Lease,
    core::v1::{Node, Pod},
};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, PostParams},
};
use tokio::time::timeout;

use super::{Needs, tolerations};
use crate::{
    cluster::{ClusterSpec, FenceKind},
    environment,
    names::{BRAKE_LABEL, BRAKE_LEASE},
};

const ANSWER_WITHIN: Duration = Duration::from_secs(15);

/// What an output must be allowed to do with one kind of resource.
pub struct Right {
    pub resource: &'static str,
    /// Separated by spaces.
    pub verbs: &'static str,
    /// None for all.
    pub namespace: Option<&'static str>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Review {
    resource: &'static str,
    verb: &'static str,
    /// None for all.
    namespace: Option<String>,
    name: Option<String>,
}

pub async fn examine(needs: &Needs<'_>, findings: &mut Findings) {
    let spec = needs.spec;
    let client = match crate::connect().await {
        Ok(Some(client)) => client,
        Ok(None) => return without_api(needs, findings),
        Err(cause) => {
            return findings.fail(
                Topic::Api,
                cause,
                "correct KUBECONFIG, or mount the pod's service account token",
            );
        }
    };
    let for_dra = match needs.outputs {
        Some(outputs) => super::dra::examine(outputs, &client, &spec.node_name, findings).await,
        None => Vec::new(),
    };
    let missing = match missing_rights(needs, &for_dra, &client).await {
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
    let here = ListParams::default().fields(&format!("spec.nodeName={name}"));
    let pods =
        answer(Api::<Pod>::all(client.clone()).list(&here)).await.map(|it| it.items).unwrap_or_default();
    needs.outputs.iter().for_each(|it| tolerations::examine(it, &pods, findings));
    let serving = needs.outputs.filter(|it| matches!(it.fence, Some(FenceKind::Plugin(_))));
    for vendor in serving.iter().flat_map(|it| &it.vendors) {
        rival_pods(&pods, vendor.plugin, findings);
    }
}

pub async fn pausable_programs(outputs: &ClusterSpec, node_name: &str) -> Option<BTreeSet<String>> {
    let nodes = Api::<Node>::all(crate::connect().await.ok()??);
    Some(outputs.pausable_programs(&answer(nodes.get(node_name)).await.ok()?))
}

fn without_api(needs: &Needs, findings: &mut Findings) {
    let fix = "set KUBECONFIG and NODE_NAME, for doctor as for the agent";
    if !needs.rights.is_empty() {
        findings.fail(Topic::Api, "[mindcluster] needs the Kubernetes API, and none is set", fix);
    } else if environment::has_kubelet() {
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

fn needed_rights(needs: &Needs, more: &[Right], brakes_namespace: Option<&str>) -> BTreeSet<Review> {
    let mut rights = BTreeSet::new();
    let mut need = |resource: &'static str, verbs: &'static str, namespace: Option<&str>| {
        for verb in verbs.split(' ') {
            // A role may be confined to these names.
            let name = match (resource, verb) {
                ("nodes" | "nodes/status", _) => Some(needs.spec.node_name.clone()),
                ("leases", "update") => Some(BRAKE_LEASE.to_owned()),
                _ => None,
            };
            rights.insert(Review { resource, verb, namespace: namespace.map(str::to_owned), name });
        }
    };
    need("nodes", "get list watch", None);
    if let Some(cluster) = needs.outputs {
        let repairs = cluster.mode == Mode::Recover;
        if cluster.reports {
            need("nodes/status", "patch", None);
            need("events", "create", None);
        }
        need("pods", "list watch", None);
        if cluster.sets_pod_condition {
            need("pods/status", "patch", None);
        }
        if repairs || cluster.relays || cluster.fence == Some(FenceKind::Taint) {
            need("nodes", "patch", None);
        }
        if repairs {
            need("pods/eviction", "create", None);
        }
    }
    if brakes_namespace.is_some() {
        need("leases", "list create update", brakes_namespace);
    }
    needs.rights.iter().chain(more).for_each(|it| need(it.resource, it.verbs, it.namespace));
    rights
}

/// Creating an access review stores nothing in the cluster.
async fn missing_rights(needs: &Needs<'_>, more: &[Right], client: &Client) -> anyhow::Result<Vec<Review>> {
    let brake = needs.brake;
    let namespace = brake.map(|it| it.namespace.as_deref().unwrap_or(client.default_namespace()));
    let mut missing = Vec::new();
    for right in needed_rights(needs, more, namespace) {
        let (resource, subresource) = right.resource.split_once('/').unwrap_or((right.resource, ""));
        let attributes = ResourceAttributes {
            group: match resource {
                "leases" => Some("coordination.k8s.io".to_owned()),
                "resourceslices" | "resourceclaims" | "devicetaintrules" => {
                    Some(crate::dra::GROUP.to_owned())
                }
                _ => None,
            },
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
        let (leases, ours) =
            (Api::<Lease>::namespaced(client.clone(), namespace), ListParams::default().labels(BRAKE_LABEL));
        if answer(leases.list(&ours)).await.is_ok_and(|list| list.items.len() > brake.slots.0.get().into()) {
            missing.retain(|right| (right.resource, right.verb) != ("leases", "create"));
        }
    }
    Ok(missing)
}

fn describe(rights: &[Review]) -> String {
    let by_resource = rights.chunk_by(|a, b| a.resource == b.resource).filter_map(|run| {
        let (first, verbs) = (run.first()?, run.iter().map(|right| right.verb).collect::<Vec<_>>());
        let place = first.namespace.as_ref().map(|it| format!(" in {it}")).unwrap_or_default();
        Some(format!("{} {}{place}", verbs.join(", "), first.resource))
    });
    by_resource.collect::<Vec<_>>().join("; ")
}

/// A plugin whose socket we have taken over no longer shows in the kubelet's folder.
fn rival_pods(pods: &[Pod], plugin: &PluginNames, findings: &mut Findings) {
    let is_running = |pod: &&Pod| pod.status.as_ref().and_then(|it| it.phase.as_deref()) == Some("Running");
    for pod in pods.iter().filter(is_running) {
        let mut containers = pod.spec.iter().flat_map(|spec| &spec.containers);
        if containers.any(|container| plugin.rival_containers.contains(&container.name.as_str())) {
            let (namespace, name) = (pod.namespace().unwrap_or_default(), pod.name_any());
            findings.fail(
                Topic::Plugin,
                format!("{}'s device plugin runs here too, as pod {namespace}/{name}", plugin.rival),
                "switch it off (devicePlugin.enabled=false in the GPU Operator), or set `gpu_plugin = \"off\"` under [kubernetes]",
            );
        }
    }
}
