//! Reads from the ConfigMap which chips an operator, or the previous plugin, has set aside or released.

use std::collections::{BTreeMap, BTreeSet};

use chipmedic_ascend::hardware::PhysicalId;
use chipmedic_core::{EscalationKind, Input};
use jiff::Timestamp;
use tracing::warn;

use super::content::{REASONS, SEPARATED};
use crate::{
    context::Context,
    faults::FaultLevel,
    names::Names,
    node_health::{self, HealthFeed, Upgrade, UpgradeType},
};

/// The names in `ManuallySeparateNPU`.
#[derive(Default)]
pub(super) struct Listed {
    chips: BTreeSet<PhysicalId>,
    /// Names of no chip that we know. They are kept, since their chip may yet come up.
    pub unknown_names: BTreeSet<String>,
}

pub(super) async fn apply_edits(
    cx: &Context,
    health_feed: &mut HealthFeed,
    names: &Names,
    data: &BTreeMap<String, String>,
) -> Listed {
    // A ConfigMap that was deleted, or has lost the key, releases no chip.
    let Some(text) = data.get(SEPARATED) else { return Listed::default() };
    let known = health_feed.take().await.chips;
    let mut listed = Listed::default();
    for name in
        text.split(|c: char| c == ',' || c == ';' || c.is_whitespace()).filter(|name| !name.is_empty())
    {
        match names.chip_of_name(name).filter(|chip| known.contains_key(chip)) {
            Some(chip) => listed.chips.insert(chip),
            None => listed.unknown_names.insert(name.to_owned()),
        };
    }

    let earlier = cx.stored().device_info.separated;
    if earlier.is_none() {
        for input in recorded_upgrades(data, names, &listed.chips) {
            cx.tell(input).await;
        }
    }
    let earlier = earlier.unwrap_or_default();
    // Drop a name that we listed for a chip that has since been removed, so that its replacement starts clean.
    listed.unknown_names.retain(|name| earlier.iter().all(|chip| names.chip_name(*chip) != *name));
    for released in earlier.difference(&listed.chips).filter(|chip| known.contains_key(chip)) {
        cx.tell(Input::Reinstated(released.device_id())).await;
    }
    let known = health_feed.take().await.chips;
    for added in listed
        .chips
        .difference(&earlier)
        .filter(|chip| known.get(chip).is_some_and(|health| !health.is_set_aside()))
    {
        let (code, kind) = (node_health::set_aside(), EscalationKind::ByHand);
        cx.tell(Input::Adopted { device: added.device_id(), code, kind, since: Timestamp::now() }).await;
    }
    cx.remember(|memory| memory.device_info.separated = Some(listed.chips.clone()));
    listed
}

fn recorded_upgrades(
    data: &BTreeMap<String, String>,
    names: &Names,
    separated: &BTreeSet<PhysicalId>,
) -> Vec<Input> {
    let text = data.get(REASONS).map(|text| text.trim()).filter(|text| !text.is_empty()).unwrap_or("{}");
    let reasons: BTreeMap<String, Vec<Upgrade>> = serde_json::from_str(text).unwrap_or_else(|cause| {
        warn!("{REASONS} in the device-info ConfigMap is ignored: {cause}");
        BTreeMap::new()
    });
    let adopt = |name: &str, upgrade: &Upgrade| {
        let chip = names.chip_of_name(name)?;
        let was_released =
            upgrade.fault_level == FaultLevel::ManuallySeparateNPU && !separated.contains(&chip);
        let kind = match upgrade.upgrade_type {
            UpgradeType::Frequency if !was_released => EscalationKind::Repeating,
            UpgradeType::Duration => EscalationKind::Lasting,
            UpgradeType::Frequency | UpgradeType::Autofill => return None,
        };
        let code = chipmedic_ascend::code(u64::from_str_radix(&upgrade.fault_code, 16).ok()?);
        let since = Timestamp::from_millisecond(upgrade.upgrade_time).unwrap_or_else(|_| Timestamp::now());
        Some(Input::Adopted { device: chip.device_id(), code, kind, since })
    };
    reasons
        .iter()
        .flat_map(|(name, upgrades)| upgrades.iter().filter_map(|upgrade| adopt(name, upgrade)))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::names::{Customization, tests::options};

    const RECORDED: &str = r#"{"Ascend910-0": [{"upgrade_time": 1779990000000, "fault_code": "80E18402",
        "fault_level": "ManuallySeparateNPU", "upgrade_type": "FaultFrequency"}]}"#;

    #[test]
    fn fuzz_a_recorded_reason_separates_no_chip_that_was_released() {
        let chips = json!([{"physical": 0, "logic": 0, "vnpus": []}]);
        let hardware = json!({"card": "A2", "chip_name": "910B3", "ai_cores": "Unknown", "chips": chips});
        let names =
            Names::new(&serde_json::from_value(hardware).unwrap(), &options(), &Customization::default());
        let adopted = |text: &str, separated: &[PhysicalId]| {
            let data = BTreeMap::from([(REASONS.to_owned(), text.to_owned())]);
            recorded_upgrades(&data, &names, &separated.iter().copied().collect()).len()
        };
        assert_eq!(adopted(RECORDED, &[PhysicalId(0)]), 1);
        chipmedic_fuzz::text_mutations(&[RECORDED], |text| {
            assert!(adopted(text, &[PhysicalId(0)]) <= text.matches("upgrade_time").count());
            assert!(adopted(text, &[]) == 0 || !text.contains("\"ManuallySeparateNPU\""), "{text}");
        });
    }
}
