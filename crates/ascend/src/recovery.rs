//! How each card's reset groups are treated.

use chipmedic_agent::config::recovery::RecoverySection;
use chipmedic_core::{Group, Level, Method, SchedulingHold};

use crate::hardware::{CardType, Hardware, Usage};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// A fault is given time to clear. An A3 is also reset out of band.
    WaitFirst,
    /// As `WaitFirst`, and what we cannot reset is then offered to a third party.
    WaitFirstThenHandOver,
    /// At once, and only in band: a spare replica costs less than a chip that is kept waiting.
    Inference,
}

pub fn groups(hardware: &Hardware, usage: Usage, style: Style, section: &RecoverySection) -> Vec<Group> {
    let methods = match (hardware.card, style) {
        (CardType::A3, Style::WaitFirst) => vec![Method::InBand, Method::OutOfBand],
        (CardType::A3, Style::WaitFirstThenHandOver) => {
            vec![Method::InBand, Method::OutOfBand, Method::ThirdParty]
        }
        _ => vec![Method::InBand],
    };
    let at_once_from = match (hardware.card, style) {
        (_, Style::Inference) => Some(Level::Retry),
        (CardType::A2, _) => Some(Level::ResetIdle),
        _ => None,
    };
    // Small jobs come and go on such a ring or card, so it would never be idle by itself.
    let drains = match (style, hardware.card, usage) {
        (Style::Inference, CardType::A2, Usage::Infer) => Some(SchedulingHold::Draining),
        (Style::Inference, CardType::Ascend310P, _) => Some(SchedulingHold::Fenced),
        _ => None,
    };
    let groups =
        hardware.reset_groups(usage, section.group_size.map(|size| size.0)).into_iter().map(|chips| Group {
            drains: drains.filter(|_| chips.len() > 1),
            devices: chips.into_iter().map(|chip| chip.device_id()).collect(),
            methods: methods.clone(),
            at_once_from,
            evicts: section.evict == Some(true),
        });
    groups.collect()
}
