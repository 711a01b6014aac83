//! Fuzzes the readers of the fault tables.

use chipmedic_fuzz as fuzz;
use serde_json::{Value, json};

use super::{codes::Levels, rules::Rules, source::Format, switch_codes::SwitchLevels};
use crate::go_json::{Json, Problem, decode};

const LEVELS: &str = r#"{"SeparateNPUCodes": ["a2301001", "0x1F"],
    "RestartNPUCodes": null, "_note": 1, "NotHandleFaultNetworkCodes": ["81078603"]}"#;
const RULES: &str = r#"{"GraceTolerance": {"WaitDeviceResetTime": 150},
    "FaultDuration": [{"EventId": ["A"], "FaultTimeout": 20, "RecoverTimeout": 60, "FaultHandling": "SeparateNPU"}],
    "FaultFrequency": [{"EventId": ["b"], "TimeWindow": 99, "Times": 3, "FaultHandling": "RestartNPU",
        "ReleaseTimeWindow": 70}]}"#;
const SWITCHES: &str = r#"{"ResetFaultCodes": ["[0xF1FEF5,7,L2,na]"],
    "SubHealthFaultCodes": ["[0x1,na,na,na]"]}"#;

fn read<F: Format>(bytes: &[u8], warnings: &mut Vec<Problem>) -> Result<F, Problem> {
    F::parse(Json::parse(&decode(bytes)?)?, warnings)
}

fn complains_plainly<F: Format>(sample: &str) {
    fuzz::mutations(&[sample], |bytes| {
        let mut problems = Vec::new();
        let failure = read::<F>(bytes, &mut problems).err();
        for text in problems.iter().chain(&failure).map(Problem::to_string) {
            fuzz::assert_plain(&text);
            assert!(text.starts_with("line ") || text == "it is empty", "{text}");
        }
    });
}

#[test]
fn fuzz_a_table_is_read_or_gets_a_line_and_a_plain_cause() {
    complains_plainly::<Levels>(LEVELS);
    complains_plainly::<Rules>(RULES);
    complains_plainly::<SwitchLevels>(SWITCHES);
}

#[test]
fn fuzz_how_a_table_is_saved_changes_nothing() {
    let content = |bytes: [Vec<u8>; 3]| {
        let (levels, switches) =
            (read::<Levels>(&bytes[0], &mut vec![]), read::<SwitchLevels>(&bytes[2], &mut vec![]));
        let Rules { grace, lasting, repeating } = read(&bytes[1], &mut vec![]).unwrap();
        (levels.unwrap().0, grace, lasting, repeating, switches.unwrap().0)
    };
    let clean = content([LEVELS, RULES, SWITCHES].map(Vec::from));
    fuzz::cases(|rng| {
        assert_eq!(content([LEVELS, RULES, SWITCHES].map(|text| fuzz::saved(text, rng))), clean)
    });
}

#[test]
fn fuzz_json_as_go_writes_it_is_read_back_item_for_item() {
    fuzz::cases(|rng| {
        let (text, number) = (fuzz::text(rng), rng.i64(..));
        let value = json!([{fuzz::text(rng): [fuzz::text(rng), null]}, text, number]);
        let written = crate::go_json::to_string(&value);
        assert!(!written.contains(['<', '>', '&', '\u{2028}']));
        assert_eq!(serde_json::from_str::<Value>(&written).unwrap(), value);
        for written in [written, format!("{value:#}")] {
            let [_, second, third] = Json::parse(&written).unwrap().list().unwrap()[..] else {
                panic!("{written}")
            };
            assert_eq!((second.string(), third.integer()), (Ok(text.clone()), Ok(number)));
        }
    });
}

#[test]
fn deep_nesting_is_refused() {
    let problem = read::<Levels>("[".repeat(100_000).as_bytes(), &mut Vec::new()).err().unwrap();
    assert_eq!(problem.to_string(), "line 1: not valid JSON at column 128: recursion limit exceeded");
}
