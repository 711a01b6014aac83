//! The node's `ResetInfo` annotation: the chips that an outside tool, or a person, must reset.

use chipmedic_ascend::hardware::{CardId, Chip, LogicId, PhysicalId};
use serde::Serialize;

use crate::node_health::{Helper, NodeHealth};

pub(crate) const KEY: &str = "ResetInfo";

#[derive(Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct ResetInfo {
    third_party_reset_devs: Vec<Entry>,
    manual_reset_devs: Vec<Entry>,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    card_id: i64,
    device_id: i64,
    associated_card_id: i64,
    #[serde(rename = "PhyID")]
    physical: PhysicalId,
    #[serde(rename = "LogicID")]
    logic: LogicId,
}

impl ResetInfo {
    pub fn of(node_health: &NodeHealth) -> Self {
        let card = |card: Option<CardId>| card.map_or(-1, |card| card.0.into());
        let list = |helper: Helper| {
            let is_for = |chip: &&Chip| {
                node_health.chips.get(&chip.physical).is_some_and(|it| it.helper == Some(helper))
            };
            let entries = node_health.hardware.chips.iter().filter(is_for).map(|chip| Entry {
                card_id: card(chip.seat.map(|(card, _)| card)),
                device_id: chip.seat.map_or(-1, |(_, die)| die.0.into()),
                associated_card_id: card(chip.brother_card),
                physical: chip.physical,
                logic: chip.logic,
            });
            entries.collect()
        };
        Self { third_party_reset_devs: list(Helper::ThirdParty), manual_reset_devs: list(Helper::Person) }
    }
}
