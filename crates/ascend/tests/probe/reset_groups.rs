//! Which chips are reset together.

use std::num::NonZeroU8;

use chipmedic_ascend::hardware::{CardId, CardType, Hardware, LogicId, WorkMode};

use crate::rig::Rig;

fn described(options: &str) -> Hardware {
    Rig::started(options).hardware().clone()
}

/// The physical ids of each group, as in `01|23`, in hexadecimal.
fn groups_with(hardware: &Hardware, labelled_infer: bool, size: u8) -> String {
    let groups = hardware.reset_groups(hardware.usage(labelled_infer), NonZeroU8::new(size));
    let words = groups.iter().map(|group| group.iter().map(|id| format!("{:x}", id.0)).collect());
    words.collect::<Vec<String>>().join("|")
}

fn groups(hardware: &Hardware) -> String {
    groups_with(hardware, false, 0)
}

#[test]
fn every_card_has_its_groups() {
    for (options, wanted) in [
        ("910a", "0123|4567"),
        ("910a --shift-physical 2", "2345|6789"),
        ("910a --skip-physical 2", "0134|567"),
        ("910b", "01234567"),
        ("910b --chips 16", "0123456789abcdef"),
        ("910b-infer", "0|1|2|3|4|5|6|7"),
        ("910b-infer-hccs", "01234567"),
        ("910b-infer-hccs --chips 16", "01234567|89abcdef"),
        ("a3", "0123|4567|89ab|cdef"),
        ("a3 --chips 8 --skip-physical 0,1,5", "23|467"),
        ("a5", "0|1|2|3|4|5|6|7"),
        ("310p", "0|1|2|3|4|5|6|7"),
        ("310p-duo", "01|23|45|67"),
    ] {
        assert_eq!(groups(&described(options)), wanted, "{options}");
    }
}

#[test]
fn the_operators_size_holds_on_any_card() {
    for (model, size, wanted) in [
        ("910a", 8, "01234567"),
        ("910b", 4, "0123|4567"),
        ("a3", 2, "01|23|45|67"),
        ("310p", 3, "012|345|67"),
    ] {
        assert_eq!(groups_with(&described(&format!("{model} --chips 8")), false, size), wanted, "{model}");
    }
}

#[test]
fn a_large_a2_is_one_ring_whatever_its_label_or_its_gaps() {
    let mut hardware = described("910b --chips 16");
    assert_eq!(groups_with(&hardware, true, 0), "0123456789abcdef");
    hardware.chips.retain(|chip| chip.physical.0 % 4 == 0);
    assert_eq!(groups(&hardware), "048c");
}

#[test]
fn ids_that_closed_up_join_the_rings_they_crossed_but_not_lone_chips() {
    for (model, dropped, wanted) in
        [("910a", 2, "01234567"), ("910a", 5, "0123|4567"), ("a5", 2, "0|1|2|3|4|5|6|7")]
    {
        let mut hardware = described(model);
        hardware.chips[dropped + 1..].iter_mut().for_each(|chip| chip.logic = LogicId(chip.logic.0 - 1));
        assert_eq!(groups(&hardware), wanted, "{model} {dropped}");
    }
}

#[test]
fn an_a3_follows_every_claim_of_brotherhood_and_is_one_group_if_one_is_missing() {
    let mut hardware = described("a3");
    hardware.chips[9].brother_card = Some(CardId(0));
    assert_eq!(groups(&hardware), "012389ab|4567|cdef");
    hardware.chips[9].brother_card = None;
    assert_eq!(groups(&hardware), "0123456789abcdef");
}

#[test]
fn only_a_card_that_may_be_a_duo_is_reset_whole() {
    let mut hardware = described("310p-duo --chips 4");
    hardware.chips.iter_mut().for_each(|chip| chip.product = None);
    assert_eq!(groups(&hardware), "01|23");
    hardware.card = CardType::Ascend310;
    assert_eq!(groups(&hardware), "0|1|2|3");
}

#[test]
fn only_a_910a_has_a_work_mode() {
    let modes = ["910a", "910a --amp", "910b"].map(|options| described(options).work_mode);
    assert_eq!(modes, [Some(WorkMode::Smp), Some(WorkMode::Amp), None]);
}

#[test]
fn a_description_from_before_resets_still_loads() {
    let mut stored = serde_json::to_value(described("a3 --chips 8")).unwrap();
    stored.as_object_mut().unwrap().remove("work_mode").unwrap();
    for chip in stored["chips"].as_array_mut().unwrap() {
        chip.as_object_mut().unwrap().remove("brother_card").unwrap();
    }
    assert_eq!(groups(&serde_json::from_value(stored).unwrap()), "01234567");
}
