//! The recover labels: with auto-stowing off, a chip that has recovered waits in one for an operator.

use std::collections::{BTreeMap, BTreeSet};

use chipmedic_ascend::hardware::PhysicalId;
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;

use crate::{memory::ChipSets, names::Names};

pub(crate) fn label_keys(names: &Names) -> [String; 2] {
    ["Recover", "NetworkRecover"].map(|end| format!("{}-{end}", names.base_resource))
}

/// Adds the chips that have just recovered to the labels, and returns those that the labels hold.
pub(super) async fn update(
    nodes: &Api<Node>,
    name: &str,
    names: &Names,
    earlier: &ChipSets,
    unhealthy: &ChipSets,
) -> kube::Result<ChipSets> {
    let node = nodes.get(name).await?;
    let mut changed = BTreeMap::new();
    let mut hold = |key: String, earlier: &BTreeSet<PhysicalId>, unhealthy: &BTreeSet<PhysicalId>| {
        let ids = node.labels().get(&key).into_iter().flat_map(|value| value.split('.'));
        let labelled: BTreeSet<PhysicalId> = ids.filter_map(|id| id.parse().ok().map(PhysicalId)).collect();
        let held = &(&labelled | earlier) - unhealthy;
        if held != labelled {
            changed.insert(key, held.iter().map(ToString::to_string).collect::<Vec<_>>().join("."));
        }
        held
    };
    let [chip_key, network_key] = label_keys(names);
    let held = ChipSets {
        chips: hold(chip_key, &earlier.chips, &unhealthy.chips),
        networks: hold(network_key, &earlier.networks, &unhealthy.networks),
    };
    if !changed.is_empty() {
        // The patch carries the version, so that an operator's release in between is not undone.
        let patch = json!({"metadata": {"resourceVersion": node.resource_version(), "labels": changed}});
        nodes.patch_status(name, &PatchParams::default(), &Patch::Merge(patch)).await?;
    }
    Ok(held)
}
