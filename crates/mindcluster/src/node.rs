//! The labels and annotations of the node.

use std::{collections::BTreeMap, time::Duration};

use chipmedic_agent::update;
use chipmedic_ascend::hardware::{AiCores, CardType, Hardware, LogicId, PcieCard};
use chipmedic_kubernetes::Retry;
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::{
    Options,
    context::Context,
    device_info::stowing,
    go_json,
    names::Names,
    node_health::NodeHealth,
    rank_levels::{self, RankLevel},
    reset_info::{self, ResetInfo},
};

/// MindCluster's number for what the driver does not tell.
pub(crate) const UNKNOWN_ID: i32 = -2;

/// We may not watch the node, and one that is deleted and registered again has lost our marks.
const REREAD_EVERY: Duration = Duration::from_secs(300);
const REREAD_FOR_ADDRESS: Duration = Duration::from_secs(5);

/// What we read from the node.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct NodeFacts {
    pub address: Option<String>,
    /// None until the node has been read.
    pub labelled_infer: Option<bool>,
}

/// A value of None removes its key.
type Marks = BTreeMap<String, Option<String>>;

pub(crate) async fn publish(cx: &Context, client: kube::Client, facts: &watch::Sender<NodeFacts>) {
    let (nodes, name) = (Api::<Node>::all(client), &cx.options.node_name);
    let mut health_feed = cx.health_feed.clone();
    let mut retry = Retry::new("label the node");
    loop {
        let node_health = health_feed.take().await;
        let shown = |node_health: &NodeHealth| (node_health.hardware.clone(), ResetInfo::of(node_health));
        let update = async {
            let node = nodes.get(name).await?;
            update(facts, facts_of(&node));
            if let Some(patch) = patch(&node, &node_health, &cx.names(&node_health.hardware), &cx.options) {
                nodes.patch_status(name, &PatchParams::default(), &Patch::Merge(patch)).await?;
            }
            Ok(())
        };
        if retry.attempt(update).await.is_some() {
            let pause = if facts.borrow().address.is_some() { REREAD_EVERY } else { REREAD_FOR_ADDRESS };
            let news = async {
                while shown(&health_feed.take().await) == shown(&node_health) {
                    health_feed.changed().await;
                }
            };
            let _ = tokio::time::timeout(pause, news).await;
        }
    }
}

fn facts_of(node: &Node) -> NodeFacts {
    let mut addresses = node.status.iter().flat_map(|status| status.addresses.iter().flatten());
    NodeFacts {
        address: addresses
            .find(|address| address.type_ == "InternalIP")
            .map(|address| address.address.clone()),
        labelled_infer: Some(node.labels().get("server-usage").is_some_and(|usage| usage == "infer")),
    }
}

/// None if the node is as it should be.
fn patch(node: &Node, node_health: &NodeHealth, names: &Names, options: &Options) -> Option<Value> {
    const FORMER_RESOURCE: &str = "huawei.com/Ascend910";
    let hardware = &*node_health.hardware;
    let mut labels = labels(hardware, names);
    if hardware.card != CardType::A5 && node.labels().contains_key("servertype") {
        labels.remove("servertype");
    }
    if !options.labels_accelerator || node.labels().contains_key("accelerator") {
        labels.remove("accelerator");
    }
    if options.auto_stowing {
        labels.extend(stowing::label_keys(names).map(|key| (key, None)));
    }
    labels.retain(|key, value| {
        node.labels().get(key) != value.as_ref() && value.as_deref().is_none_or(is_label_value)
    });
    let mut annotations = annotations(hardware, names, &facts_of(node).address.unwrap_or_default());
    let resets = ResetInfo::of(node_health);
    if node.annotations().contains_key(reset_info::KEY) || resets != ResetInfo::default() {
        annotations.insert(reset_info::KEY.to_owned(), Some(go_json::to_string(&resets)));
    }
    annotations.retain(|key, value| node.annotations().get(key) != value.as_ref());
    let capacity = node.status.as_ref().and_then(|status| status.capacity.as_ref());
    let is_renamed = hardware.card == CardType::A5
        && capacity.is_some_and(|capacity| capacity.contains_key(FORMER_RESOURCE));

    let is_needed = is_renamed || !labels.is_empty() || !annotations.is_empty();
    let mut patch = json!({"metadata": {"labels": labels, "annotations": annotations}});
    if is_renamed {
        patch["status"] =
            json!({"capacity": {FORMER_RESOURCE: null}, "allocatable": {FORMER_RESOURCE: null}});
    }
    is_needed.then_some(patch)
}

/// One value that the API server refuses would cost all the others.
fn is_label_value(value: &str) -> bool {
    let is_edge = |character: char| character.is_ascii_alphanumeric();
    value.len() <= 63
        && value.starts_with(is_edge)
        && value.ends_with(is_edge)
        && value.chars().all(|character| is_edge(character) || "-_.".contains(character))
}

fn present<const N: usize>(pairs: [(&str, Option<String>); N]) -> Marks {
    pairs
        .into_iter()
        .filter(|(_, value)| value.is_some())
        .map(|(key, value)| (key.to_owned(), value))
        .collect()
}

fn labels(hardware: &Hardware, names: &Names) -> Marks {
    let card = hardware.card;
    let cores = match hardware.ai_cores {
        AiCores::Count(count) => count,
        AiCores::Unsupported => 8255,
        AiCores::Unknown => 1,
    };
    let kind = match card {
        CardType::A2 => "Ascend910B-",
        CardType::A3 => "Ascend910A3-",
        CardType::Ascend310B => "Ascend310B-",
        _ if names.list_key() != names.base_resource() => "Ascend310-",
        _ => names.prefix(),
    };
    let place = |cards: &[CardType], number: Option<i32>| {
        number.filter(|number| *number >= 0 && cards.contains(&card)).map(|number| number.to_string())
    };
    let is_300i_a2 = card == CardType::A2 && matches!(hardware.board_id, Some(0x28 | 0x29));
    let pod = hardware.super_pod;
    let accelerator = match card {
        CardType::Ascend910A | CardType::A2 | CardType::A3 => Some("huawei-Ascend910"),
        CardType::A5 => Some("huawei-npu"),
        CardType::Ascend310 => Some("huawei-Ascend310"),
        CardType::Ascend310P => Some("huawei-Ascend310P"),
        CardType::Ascend310B => None,
    };
    present([
        ("accelerator", accelerator.map(str::to_owned)),
        ("node.kubernetes.io/npu.chip.name", Some(hardware.chip_name.clone())),
        ("servertype", Some(format!("{kind}{cores}"))),
        (
            "mind-cluster/npu-chip-memory",
            hardware.hbm_mb.filter(|_| card.is_910_family()).map(|mb| format!("{}G", mb / 1024)),
        ),
        ("huawei.com/driver.version", hardware.driver_version.clone()),
        ("accelerator-type", is_300i_a2.then(|| "card-910b-infer".to_owned())),
        ("infer-card-type", hardware.is_all_duo().then(|| "card-300i-duo".to_owned())),
        ("huawei.com/topotree.superpodid", place(&[CardType::A3, CardType::A5], pod.map(|pod| pod.id))),
        ("huawei.com/topotree.rackid", place(&[CardType::A5], pod.map(|pod| pod.rack))),
        ("huawei.com/topotree.serverid", place(&[CardType::A5], pod.map(|pod| pod.server_index))),
    ])
}

#[derive(Serialize)]
struct BaseInfo {
    #[serde(rename = "DeviceID", skip_serializing_if = "Option::is_none")]
    logic: Option<LogicId>,
    #[serde(rename = "IP")]
    address: String,
    #[serde(rename = "SuperDeviceID")]
    super_device_id: u32,
    #[serde(rename = "levelList", skip_serializing_if = "Vec::is_empty")]
    levels: Vec<RankLevel>,
}

fn annotations(hardware: &Hardware, names: &Names, node_ip: &str) -> Marks {
    let mut base = BTreeMap::new();
    for device in names.devices() {
        let Some(chip) = hardware.chip(device.chip) else { continue };
        let address = chip.address.map(|address| address.to_string()).unwrap_or_default();
        let logic = (hardware.card == CardType::A5).then_some(chip.logic);
        let levels = rank_levels::of(hardware, chip, node_ip);
        base.insert(
            &device.name,
            BaseInfo { logic, address, super_device_id: chip.super_device_id.unwrap_or(0), levels },
        );
    }
    let number = |number: Option<i32>| Some(number.unwrap_or(UNKNOWN_ID).to_string());
    let server_type = match hardware.card {
        CardType::A3 => "A3",
        CardType::A5 => "npu",
        _ => "",
    };
    let pcie_card = hardware.pcie_card().map(|card| match card {
        PcieCard::Atlas350 => "300I-Atlas350",
        PcieCard::Atlas350FourWay => "300I-Atlas350-4p",
    });
    let pod = hardware.super_pod;
    let mut marks = present([
        ("baseDeviceInfos", Some(go_json::to_string(&base))),
        ("superPodID", number(pod.map(|pod| pod.id))),
        ("serverIndex", number(pod.map(|pod| pod.server_index))),
        ("rackID", number(pod.map(|pod| pod.rack))),
        ("serverType", Some(server_type.to_owned())),
        ("cardType", pcie_card.map(str::to_owned)),
    ]);
    // Old releases of the plugin kept their device lists here.
    let resources =
        names.devices().iter().map(|device| device.resource.as_str()).chain([names.base_resource()]);
    let leftovers = resources
        .flat_map(|resource| ["", "-Unhealthy", "-NetworkUnhealthy"].map(|end| format!("{resource}{end}")));
    marks.extend(leftovers.map(|key| (key, None)));
    marks
}
