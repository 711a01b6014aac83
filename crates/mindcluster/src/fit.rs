//! Whether the node can have the mode that was asked for.

use chipmedic_ascend::hardware::{CardType, Hardware};

use crate::{Options, Slicing, names::mixed_device, plugin::cores};

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum UnsupportedOptions {
    #[error("{0}")]
    DynamicVnpus(String),
    #[error("-softShareDevConfigDir needs chips of the 910 family, and this node's are {0}")]
    SoftShares(String),
    #[error("-use310PMixedInsert needs Atlas 300V, 300V Pro or 300I Pro cards, and this node has {0}")]
    MixedInsert(String),
}

/// What upstream silently ignores gets only a warning, so that its manifests go on working.
pub(crate) fn check(options: &Options, hardware: &Hardware) -> Result<(), UnsupportedOptions> {
    let chips = &hardware.chip_name;
    if !options.auto_stowing && !hardware.card.is_910_family() {
        tracing::warn!(
            "recovered chips return by themselves: only the 910 family's can wait, and these are {chips}"
        );
    }
    match options.slicing {
        Slicing::DynamicVnpus => {
            cores::why_unsupported(hardware).map(UnsupportedOptions::DynamicVnpus).map_or(Ok(()), Err)
        }
        Slicing::SoftShares { .. } if !hardware.card.is_910_family() => {
            Err(UnsupportedOptions::SoftShares(chips.clone()))
        }
        Slicing::MixedInsert => check_mixed(hardware),
        Slicing::Static => {
            let can_share = matches!(hardware.card, CardType::Ascend310B | CardType::Ascend310P);
            if options.shares_per_chip.get() > 1 && !can_share {
                tracing::warn!(
                    "chips are offered whole: only 310B and 310P have shares, and these are {chips}"
                );
            }
            Ok(())
        }
        Slicing::SoftShares { .. } => Ok(()),
    }
}

fn check_mixed(hardware: &Hardware) -> Result<(), UnsupportedOptions> {
    let others: Vec<_> = hardware.chips.iter().filter(|chip| mixed_device(chip).is_none()).collect();
    if let Some(product) = others.iter().find_map(|chip| chip.product.as_ref()) {
        return Err(UnsupportedOptions::MixedInsert(format!("an {product}")));
    }
    if others.len() == hardware.chips.len() {
        return Err(UnsupportedOptions::MixedInsert(format!(
            "{} chips that name no product",
            hardware.chip_name
        )));
    }
    for chip in others {
        tracing::warn!("npu{} is not offered until it says what product it is", chip.physical);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn only_the_910_family_is_softly_shared() {
        let slicing = Slicing::SoftShares { config_dir: "/share".into() };
        let options = Options { slicing, volcano: true, ..crate::names::tests::options() };
        let checked = |card: CardType| {
            let hardware = json!({"card": card, "chip_name": "x", "ai_cores": "Unknown", "chips": []});
            check(&options, &from_value(hardware).unwrap())
        };
        assert_eq!(checked(CardType::A3), Ok(()));
        assert_eq!(checked(CardType::Ascend310P), Err(UnsupportedOptions::SoftShares("x".to_owned())));
    }
}
