//! How the 310 types are named and grouped where they differ from the others. Pure.

use std::collections::BTreeMap;

use chipmedic_ascend::hardware::{CardType, Chip, Hardware, PhysicalId};

use crate::{
    Options,
    names::{PublicDevice, Slice},
    picture::ChipHealth,
    plugin::ChipCondition,
};

/// The products that can be mixed, and their device types.
const MIXED: [(&str, &str); 3] = [
    ("Atlas 300V", "Ascend310P-V"),
    ("Atlas 300V Pro", "Ascend310P-VPro"),
    ("Atlas 300I Pro", "Ascend310P-IPro"),
];

/// The device type that replaces `Ascend310` on an edge device.
pub(crate) fn edge_type(hardware: &Hardware, options: &Options) -> Option<&'static str> {
    let is_renamed = options.edge && matches!(hardware.card, CardType::Ascend310 | CardType::Ascend310B);
    is_renamed.then_some("davinci-mini")
}

/// The chip under mixed insert. None if its product is not known, or cannot be mixed.
pub(crate) fn mixed_device(chip: &Chip) -> Option<PublicDevice> {
    let (_, kind) = MIXED.into_iter().find(|(product, _)| chip.product.as_deref() == Some(product))?;
    Some(PublicDevice {
        name: format!("{kind}-{}", chip.physical),
        resource: format!("huawei.com/{kind}"),
        socket: format!("{kind}.sock"),
        chip: chip.physical,
        slice: Slice::Whole,
    })
}

/// A Duo's chips are reset together, so the good one goes out of service with one that awaits a reset.
/// Otherwise new work would keep the card busy for ever.
pub(crate) fn share_fate(
    hardware: &Hardware,
    chips: &mut BTreeMap<PhysicalId, ChipHealth>,
    awaits_reset: impl Fn(PhysicalId) -> bool,
) {
    if hardware.card != CardType::Ascend310P {
        return;
    }
    let seated = || hardware.chips.iter().filter_map(|chip| Some((chip.physical, chip.seat?.0)));
    for (bad, card) in seated().filter(|(chip, _)| awaits_reset(*chip)) {
        let Some(fate) = chips.get(&bad).map(|health| health.condition) else { continue };
        for (mate, _) in seated().filter(|(_, other)| *other == card) {
            chips.entry(mate).and_modify(|health| {
                if matches!(
                    (health.condition, fate),
                    (ChipCondition::Usable, _) | (ChipCondition::Retiring, ChipCondition::Withdrawn)
                ) {
                    health.condition = fate;
                }
            });
        }
    }
}
