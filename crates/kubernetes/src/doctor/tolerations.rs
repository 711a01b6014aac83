//! Whether the pods of a vendor's operator could come back to a node that has our taint.

use chipmedic_agent::{
    backend::{Findings, Topic},
    config::Mode,
};
use k8s_openapi::api::core::v1::{Pod, PodSpec, Toleration};

use crate::{
    cluster::{ClusterSpec, FenceKind},
    names::TAINT,
};

/// `pods` are those of this node. With our own plugin the taint is not used.
pub fn examine(spec: &ClusterSpec, pods: &[Pod], findings: &mut Findings) {
    let is_operators = |pod: &PodSpec| {
        let prefixes = || spec.vendors.iter().filter_map(|it| it.names.operator_label_prefix);
        pod.node_selector.iter().flatten().any(|(key, _)| prefixes().any(|it| key.starts_with(it)))
    };
    let operands: Vec<_> =
        pods.iter().filter_map(|it| Some((it, it.spec.as_ref().filter(|it| is_operators(it))?))).collect();
    if operands.is_empty() || spec.fence.is_some_and(|it| it != FenceKind::Taint) {
        return;
    }
    let barred = operands.iter().filter(|(_, pod)| !pod.tolerations.iter().flatten().any(tolerates));
    let names: Vec<&str> = barred.filter_map(|(pod, _)| pod.metadata.name.as_deref()).collect();
    let message = format!("the taint {TAINT} would keep these pods from coming back: {}", names.join(", "));
    let fix = format!(
        "add {{key: {TAINT}, operator: Exists, effect: NoSchedule}} to daemonsets.tolerations in the GPU Operator's values"
    );
    match spec.mode {
        _ if names.is_empty() => {
            findings.ok(Topic::Fence, format!("the GPU Operator's pods tolerate {TAINT}"))
        }
        Mode::Observe => findings.ok(Topic::Fence, format!("before you leave this mode, {fix}")),
        Mode::Protect => findings.warn(Topic::Fence, message, &fix),
        // A client that was paused for a reset would stay away, and the check after the reset needs it.
        Mode::Recover => findings.fail(Topic::Fence, message, &fix),
    }
}

/// Our taint has no value, and the effect `NoSchedule`.
fn tolerates(toleration: &Toleration) -> bool {
    let [key, operator, value, effect] =
        [&toleration.key, &toleration.operator, &toleration.value, &toleration.effect]
            .map(|it| it.as_deref().unwrap_or_default());
    ["", TAINT].contains(&key)
        && (operator == "Exists" || value.is_empty())
        && ["", "NoSchedule"].contains(&effect)
}
