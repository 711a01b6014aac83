//! Which chips a pod holds, by names alone, whichever plugin gave them out. Good for reports, not for resets.

use std::collections::BTreeSet;

use chipmedic_ascend::hardware::PhysicalId;
use chipmedic_core::Devices;
use chipmedic_kubernetes::{DeviceKey, Pod};

use super::view::{CORE_RESOURCE, PREDICATE_TIME, REAL_DEVICES};

/// `held` is what the kubelet lists for it. Under Volcano that is only a count, so the pod's record decides.
fn chips_of(pod: &Pod, held: &[&DeviceKey]) -> BTreeSet<PhysicalId> {
    if let Some(names) = pod.annotations.get(REAL_DEVICES).filter(|_| !held.is_empty()) {
        return names.split(',').filter_map(chip_in).collect();
    }
    let is_real = |key: &&&DeviceKey| {
        let is_mapped =
            pod.annotations.contains_key(PREDICATE_TIME) && pod.annotations.contains_key(&key.resource.0);
        key.resource.0.starts_with("huawei.com/") && key.resource.0 != CORE_RESOURCE && !is_mapped
    };
    held.iter().filter(is_real).filter_map(|key| chip_in(&key.id.0)).collect()
}

pub fn devices_of(pod: &Pod, held: &[&DeviceKey]) -> Devices {
    chips_of(pod, held).into_iter().map(PhysicalId::device_id).collect()
}

/// The 3 of a chip `Ascend910-3`, a share `Ascend310P-3-1` or a vNPU `Ascend310P-4c-100-3_0`.
fn chip_in(name: &str) -> Option<PhysicalId> {
    let words: Vec<&str> = name.split('_').next()?.split('-').collect();
    let is_numeric = |word: &str| word.starts_with(|c: char| c.is_ascii_digit());
    let word = match words[..] {
        [.., kind, chip, _] if is_numeric(chip) && !is_numeric(kind) => chip,
        [.., last] => last.trim_start_matches(|c: char| c.is_ascii_alphabetic()),
        [] => return None,
    };
    word.parse().ok().map(PhysicalId)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_name_has_its_chip() {
        for name in
            ["Ascend910-3", "npu3", "Ascend310P-3-1", "Ascend310P-VPro-3", "Ascend310P-4c.3cpu-100-3_0"]
        {
            assert_eq!(chip_in(name), Some(PhysicalId(3)), "{name}");
        }
    }

    #[test]
    fn under_volcano_only_the_record_counts() {
        let resource = "huawei.com/Ascend910";
        let chips = |annotations: &[(&str, &str)]| {
            let annotations = annotations.iter().map(|&(key, value)| (key.into(), value.into())).collect();
            let held = DeviceKey { resource: resource.into(), id: "Ascend910-1".into() };
            Vec::from_iter(chips_of(&Pod { annotations, ..Pod::default() }, &[&held]))
        };
        assert_eq!(chips(&[]), [PhysicalId(1)]);
        assert_eq!(chips(&[(PREDICATE_TIME, "1"), (resource, "Ascend910-5")]), []);
        assert_eq!(chips(&[(PREDICATE_TIME, "1"), (REAL_DEVICES, "Ascend910-5")]), [PhysicalId(5)]);
    }

    #[test]
    fn fuzz_a_name_gives_no_chip_that_it_does_not_spell() {
        chipmedic_fuzz::text_mutations(&["Ascend910-3", "npu3", "Ascend310P-4c.3cpu-100-3_0"], |name| {
            assert!(chip_in(name).is_none_or(|chip| name.contains(&chip.to_string())), "{name:?}");
        });
    }
}
