//! Restarts the vendor's plugin by evicting its pod, which its DaemonSet then replaces.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, Taint, Toleration};
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::judge::counts;
use crate::{
    Error, Pod, PodUid, allocatable,
    cluster::Context,
    gate::HEARD_WITHIN,
    names::REPAIR_TAINT,
    node::OwnNode,
    pods::{self, Origin},
};

/// The node's taint stands no longer than this.
const DONE_WITHIN: Duration = Duration::from_secs(90);
const POLL: Duration = Duration::from_millis(500);

/// Whether a DaemonSet would put another such pod on the node. Without one, the node would lose every device.
pub fn would_return(pod: &Pod, node: &Node) -> bool {
    let taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    let mut barring = taints.filter(|it| it.effect != "PreferNoSchedule" && it.key != REPAIR_TAINT);
    pod.origin == Origin::DaemonSet
        && barring.all(|taint| pod.tolerations.iter().any(|it| tolerates(it, taint)))
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let is_open_or =
        |field: &Option<String>, its: &str| field.as_deref().is_none_or(|it| it.is_empty() || it == its);
    let matches_value = match toleration.operator.as_deref() {
        Some("Exists") => true,
        None | Some("" | "Equal") => {
            toleration.value.as_deref().unwrap_or_default() == taint.value.as_deref().unwrap_or_default()
        }
        Some(_) => false,
    };
    is_open_or(&toleration.key, &taint.key) && is_open_or(&toleration.effect, &taint.effect) && matches_value
}

/// The kubelet fails a pod for good if it is bound while the plugin is away, so the node is tainted until the
/// scheduler can see that for itself. The caller lifts the taint.
pub async fn carry_out(cx: &Context, own: &OwnNode, uid: PodUid) {
    match timeout(DONE_WITHIN, evict_behind_taint(cx, own, &uid)).await {
        Ok(Ok(())) => {}
        Ok(Err(error)) => warn!("cannot restart the device plugin: {error}"),
        Err(_) => warn!("the device plugin's restart has not finished in {} s", DONE_WITHIN.as_secs()),
    }
}

async fn evict_behind_taint(cx: &Context, own: &OwnNode, uid: &PodUid) -> Result<(), Error> {
    let Some(client) = &cx.node.client else { return Ok(()) };
    own.set_repair_taint(|_| true).await?;
    sleep(HEARD_WITHIN).await;
    let name = loop {
        let here = pods::list(client, &cx.node.settings.node_name).await?;
        let Some(plugin) = here.with_uid(uid) else { return Ok(()) };
        if here.iter().all(|pod| pod.admitted.is_some() || !pod.is_live()) {
            break plugin.full_name();
        }
        sleep(POLL * 4).await;
    };
    pods::evict(client, &name, uid).await?;
    _ = cx.node.pods.clone().wait_for(|pods| pods.with_uid(uid).is_none()).await;
    while !is_status_current(cx, own).await {
        sleep(POLL).await;
    }
    Ok(())
}

async fn is_status_current(cx: &Context, own: &OwnNode) -> bool {
    let Ok(allocatable) = allocatable::ask(&cx.node.settings.pod_resources_socket).await else {
        return false;
    };
    let Some(node) = own.subscribe().borrow().clone() else { return false };
    let mut all = cx.spec.vendors.iter().flat_map(|vendor| counts(&node, vendor.names.is_resource));
    all.all(|(resource, _, shown)| shown <= allocatable.get(&resource).map_or(0, |ids| ids.len()))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn only_a_daemon_that_tolerates_the_nodes_taints_would_return() {
        let taints = json!([
            {"key": "gpu", "value": "yes", "effect": "NoSchedule"},
            {"key": "soft", "effect": "PreferNoSchedule"},
            {"key": REPAIR_TAINT, "effect": "NoSchedule"},
        ]);
        let node: Node = from_value(json!({"spec": {"taints": taints}})).unwrap();
        for (origin, toleration, expected) in [
            (Origin::DaemonSet, json!({"operator": "Exists"}), true),
            (Origin::DaemonSet, json!({"key": "gpu", "value": "yes"}), true),
            (Origin::DaemonSet, json!({"key": "gpu", "value": "no"}), false),
            (Origin::DaemonSet, json!({"key": "other", "operator": "Exists"}), false),
            (Origin::DaemonSet, json!({"operator": "Exists", "effect": "NoExecute"}), false),
            (Origin::Ordinary, json!({"operator": "Exists"}), false),
        ] {
            let pod = Pod { origin, tolerations: vec![from_value(toleration).unwrap()], ..Pod::default() };
            assert_eq!(would_return(&pod, &node), expected, "{pod:?}");
        }
    }
}
