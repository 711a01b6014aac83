//! DRA: whether the node has a driver, what withdraws its devices, and the rights that this takes.

use chipmedic_agent::backend::{Findings, Topic};
use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client, ResourceExt};

use super::Right;
use crate::{
    Error,
    cluster::ClusterSpec,
    dra::{self, Rules},
    error::within,
    names::RULES_IGNORED,
    retry::DEADLINE,
};

/// Returns the rights that the agent needs for DRA on this node. A request that fails is left to the other checks.
pub async fn examine(
    spec: &ClusterSpec,
    client: &Client,
    node_name: &str,
    findings: &mut Findings,
) -> Vec<Right> {
    let right = |resource, verbs| Right { resource, verbs, namespace: None };
    let (drivers, withdraws) = (spec.dra_drivers(), spec.fence.is_some());
    if drivers.is_empty() {
        return Vec::new();
    }
    let mut rights = vec![right("resourceslices", "list watch")];
    match dra::list_slices(client, node_name, &drivers).await {
        Ok(None) => return Vec::new(),
        Ok(Some(slices)) if !slices.published.is_empty() => {}
        _ => return rights,
    }
    rights.extend(spec.repairs().then(|| right("resourceclaims", "list")));
    rights.push(right("resourceclaims", "get"));
    if !withdraws {
        return rights;
    }
    rights.push(right("nodes", "patch"));
    match obstacle(spec, client, node_name).await {
        Ok(None) => {
            rights.push(right("devicetaintrules", "list create delete"));
            findings.ok(Topic::Fence, "under DRA, a DeviceTaintRule takes out only the faulty device");
        }
        Ok(Some((cause, fix))) => {
            findings.warn(
                Topic::Fence,
                format!("a faulty DRA device taints the whole node, since {cause}"),
                &fix,
            );
        }
        Err(_) => {}
    }
    rights
}

/// Why no rules are used, and what to do about it.
async fn obstacle(
    spec: &ClusterSpec,
    client: &Client,
    node_name: &str,
) -> Result<Option<(String, String)>, Error> {
    let node = within(DEADLINE, Api::<Node>::all(client.clone()).get(node_name)).await?;
    let (cause, fix) = match Rules::find(client, node_name).await? {
        None => (
            "the API server does not serve DeviceTaintRules",
            "switch on the feature gate DRADeviceTaints, and the rules' API version",
        ),
        Some(rules) if !spec.device_taint_rules.unwrap_or(rules.are_stable()) => (
            "DeviceTaintRules are not in use",
            "if the scheduler has the feature gate DRADeviceTaints, set `device_taint_rules = true` under [kubernetes]",
        ),
        Some(_) => {
            let fix = format!(
                "give the scheduler the feature gate DRADeviceTaints, then: kubectl annotate node {node_name} {RULES_IGNORED}-"
            );
            return Ok(node
                .annotations()
                .get(RULES_IGNORED)
                .map(|note| (chipmedic_core::printable(note), fix)));
        }
    };
    Ok(Some((cause.to_owned(), fix.to_owned())))
}
