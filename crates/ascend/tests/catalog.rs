//! The catalog, as the core reads it.

#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers of tests")]

use std::{collections::BTreeMap, fs, path::Path, time::Duration};

use chipmedic_ascend::{CARD_DROP, LINK_DOWN, code, dpu_all_down, dpu_one_down};
use chipmedic_core::{Aspect, Catalog, Code, Ending, LastingRule, Level, RepeatingRule, Variant};
use serde_json::Value;

fn catalog() -> Catalog {
    Catalog::new(&[&chipmedic_ascend::catalog()]).unwrap()
}

#[test]
fn only_an_unlisted_code_is_graded_by_its_severity() {
    let catalog = catalog();
    let level = |number, variant: Option<&str>| {
        catalog.grade(&code(number), variant.map(Variant::new).as_ref()).level
    };
    assert_eq!(level(0x1234, Some("minor")), Level::Note);
    assert_eq!(level(0x1234, Some("major")), Level::Isolate);
    assert_eq!(level(0x1234, None), Level::Isolate);
    assert_eq!(level(0x80E1_8402, Some("minor")), Level::Isolate);
    assert_eq!(level(0x80E2_1007, Some("major")), Level::Note);
    assert_eq!(code(0xab).as_str(), "ascend:000000AB");
}

#[test]
fn links_and_dpus_withdraw_no_chip() {
    let catalog = catalog();
    let aspects = [code(LINK_DOWN), dpu_all_down(), dpu_one_down(), code(CARD_DROP)];
    let aspects = aspects.map(|code| catalog.grade(&code, None).aspect);
    assert_eq!(aspects, [Aspect::Network, Aspect::Dpu, Aspect::Dpu, Aspect::Chip]);
}

fn data(name: &str) -> Value {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data/ascend").join(name);
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn codes(list: &Value) -> impl Iterator<Item = Code> {
    list.as_array().unwrap().iter().map(|hex| code(u64::from_str_radix(hex.as_str().unwrap(), 16).unwrap()))
}

fn level(name: &str) -> Level {
    match name.trim_end_matches("Codes") {
        "NotHandleFault" => Level::Note,
        "SubHealthFault" => Level::Degrade,
        "RestartRequest" => Level::Retry,
        "RestartBusiness" => Level::Restart,
        "FreeRestartNPU" => Level::ResetIdle,
        "RestartNPU" => Level::Reset,
        "PreSeparateNPU" => Level::Retire,
        "SeparateNPU" | "ManuallySeparateNPU" => Level::Isolate,
        other => panic!("unknown level {other}"),
    }
}

#[test]
#[ignore = "needs ../shared"]
fn reference_catalog_equals_mindclusters_tables() {
    let mut expected: BTreeMap<Code, (Level, Option<LastingRule>, Option<RepeatingRule>)> = BTreeMap::new();
    for (name, list) in data("faultCode-2026-08.json").as_object().unwrap() {
        for code in codes(list) {
            let entry = expected.entry(code).or_insert((Level::Note, None, None));
            entry.0 = entry.0.max(level(name));
        }
    }
    let rules = data("faultCustomization.json");
    let seconds = |value: &Value| value.as_u64().map(Duration::from_secs);
    for rule in rules["FaultDuration"].as_array().unwrap() {
        let lasting = LastingRule {
            after: seconds(&rule["FaultTimeout"]).unwrap(),
            level: level(rule["FaultHandling"].as_str().unwrap()),
            recover_after: seconds(&rule["RecoverTimeout"]).unwrap(),
        };
        codes(&rule["EventId"]).for_each(|code| expected.get_mut(&code).unwrap().1 = Some(lasting));
    }
    for rule in rules["FaultFrequency"].as_array().unwrap() {
        let repeating = RepeatingRule {
            times: serde_json::from_value(rule["Times"].clone()).unwrap(),
            within: seconds(&rule["TimeWindow"]).unwrap(),
            level: level(rule["FaultHandling"].as_str().unwrap()),
            release_after: seconds(&rule["ReleaseTimeWindow"]),
            manual: rule["FaultHandling"] == "ManuallySeparateNPU",
        };
        codes(&rule["EventId"]).for_each(|code| expected.get_mut(&code).unwrap().2 = Some(repeating));
    }

    let catalog = catalog();
    let ours: Vec<Code> = catalog.codes().filter(|code| code.family() == "ascend").collect();
    assert!(ours.iter().eq(expected.keys()));
    for (code, wanted) in expected {
        let grade = catalog.grade(&code, None);
        assert_eq!((grade.level, grade.lasting, grade.repeating), wanted, "{code}");
        assert_eq!((grade.ends, grade.clear_after), (Ending::Clears, Duration::from_secs(1)), "{code}");
    }
}
