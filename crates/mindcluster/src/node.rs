//! The labels and annotations of the node.

use std::{collections::BTreeMap, time::Duration};

use chipmedic_agent::update;
use chipmedic_ascend::hardware::{AiCores, CardId, CardType, Chip, Hardware, LogicId, PcieCard, PhysicalId};
use chipmedic_kubernetes::Retry;
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    Options, UNKNOWN_ID,
    context::{Context, NodeFacts},
    device_info::stowing,
    go_json,
    names::{Names, is_label_value},
    node_health::{NodeHealth, Resetter},
    rank_levels::{self, RankLevel},
};

const RESET_INFO: &str = "ResetInfo";
/// We may not watch the node, and one that is deleted and registered again has lost our labels.
const REREAD_EVERY: Duration = Duration::from_secs(300);
const REREAD_FOR_ADDRESS: Duration = Duration::from_secs(5);

/// A value of None removes its key.
type Marks = BTreeMap<String, Option<String>>;

pub(crate) async fn publish(cx: &Context, client: kube::Client) {
    let (nodes, name) = (Api::<Node>::all(client), &cx.options.node_name);
    let mut health_feed = cx.health_feed.clone();
    let mut retry = Retry::new("label the node");
    loop {
        let node_health = health_feed.take().await;
        let shown = |node_health: &NodeHealth| (node_health.hardware.clone(), ResetInfo::of(node_health));
        let update = async {
            let node = nodes.get(name).await?;
            update(&cx.facts, facts_of(&node));
            if let Some(patch) = patch(&node, &node_health, &cx.names(&node_health.hardware), &cx.options) {
                nodes.patch_status(name, &PatchParams::default(), &Patch::Merge(patch)).await?;
            }
            Ok(())
        };
        if retry.attempt(update).await.is_some() {
            let pause = if cx.facts.borrow().address.is_some() { REREAD_EVERY } else { REREAD_FOR_ADDRESS };
            let changed = async {
                while shown(&health_feed.take().await) == shown(&node_health) {
                    health_feed.changed().await;
                }
            };
            let _ = tokio::time::timeout(pause, changed).await;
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
    // One value that the API server refuses would cost all the others.
    labels.retain(|key, value| {
        node.labels().get(key) != value.as_ref() && value.as_deref().is_none_or(is_label_value)
    });
    let mut annotations = annotations(hardware, names, &facts_of(node).address.unwrap_or_default());
    let resets = ResetInfo::of(node_health);
    if node.annotations().contains_key(RESET_INFO) || resets != ResetInfo::default() {
        annotations.insert(RESET_INFO.to_owned(), Some(go_json::to_string(&resets)));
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
        _ if names.list_key != names.base_resource => "Ascend310-",
        _ => &names.prefix,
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
    for device in &names.devices {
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
    let resources = names.devices.iter().map(|device| &device.resource).chain([&names.base_resource]);
    let leftovers = resources
        .flat_map(|resource| ["", "-Unhealthy", "-NetworkUnhealthy"].map(|end| format!("{resource}{end}")));
    marks.extend(leftovers.map(|key| (key, None)));
    marks
}

/// The chips that an outside tool, or a person, must reset.
#[derive(Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "PascalCase")]
struct ResetInfo {
    third_party_reset_devs: Vec<ResetEntry>,
    manual_reset_devs: Vec<ResetEntry>,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "PascalCase")]
struct ResetEntry {
    card_id: i64,
    device_id: i64,
    associated_card_id: i64,
    #[serde(rename = "PhyID")]
    physical: PhysicalId,
    #[serde(rename = "LogicID")]
    logic: LogicId,
}

impl ResetInfo {
    fn of(node_health: &NodeHealth) -> Self {
        let card = |card: Option<CardId>| card.map_or(-1, |card| card.0.into());
        let list = |resetter: Resetter| {
            let is_for = |chip: &&Chip| {
                node_health.chips.get(&chip.physical).is_some_and(|it| it.resetter == Some(resetter))
            };
            let entries = node_health.hardware.chips.iter().filter(is_for).map(|chip| ResetEntry {
                card_id: card(chip.seat.map(|(card, _)| card)),
                device_id: chip.seat.map_or(-1, |(_, die)| die.0.into()),
                associated_card_id: card(chip.brother_card),
                physical: chip.physical,
                logic: chip.logic,
            });
            entries.collect()
        };
        Self { third_party_reset_devs: list(Resetter::ThirdParty), manual_reset_devs: list(Resetter::Person) }
    }
}
