//! The recover labels: with auto-stowing off, a chip that has recovered waits in one for an operator.

use std::collections::{BTreeMap, BTreeSet};

use chipmedic_ascend::hardware::PhysicalId;
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{names::Names, node_health::NodeHealth};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Held {
    pub chips: BTreeSet<PhysicalId>,
    pub networks: BTreeSet<PhysicalId>,
}

impl Held {
    pub fn unhealthy(node_health: &NodeHealth) -> Self {
        let chips = node_health.chips.iter().filter(|(_, health)| health.is_faulty);
        let networks = node_health.chips.iter().filter(|(_, health)| health.is_network_unhealthy());
        Self {
            chips: chips.map(|(chip, _)| *chip).collect(),
            networks: networks.map(|(chip, _)| *chip).collect(),
        }
    }
}

pub(crate) fn label_keys(names: &Names) -> [String; 2] {
    ["Recover", "NetworkRecover"].map(|end| format!("{}-{end}", names.base_resource()))
}

/// Adds the chips that have just recovered to the labels, and returns those that the labels hold.
pub(super) async fn update(
    nodes: &Api<Node>,
    name: &str,
    names: &Names,
    earlier: &Held,
    unhealthy: &Held,
) -> kube::Result<Held> {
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
    let held = Held {
        chips: hold(chip_key, &earlier.chips, &unhealthy.chips),
        networks: hold(network_key, &earlier.networks, &unhealthy.networks),
    };
    if !changed.is_empty() {
        // With the version, so that an operator's release in between is not undone.
        let patch = json!({"metadata": {"resourceVersion": node.resource_version(), "labels": changed}});
        nodes.patch_status(name, &PatchParams::default(), &Patch::Merge(patch)).await?;
    }
    Ok(held)
}
