use chipmedic_core::{DeviceId, HolderId, JobName, NoticeId, Rank, RankNotice, RecoveryId};
use serde_json::json;

use super::*;

const NOW: i64 = 1_780_000_000;

/// From the node's second pod of eight chips, whose first chip has a fault.
fn letter(node: &str, step: Step, progress: Progress, opens: bool) -> Letter {
    let chips: Vec<_> = (0..2).map(|id| json!({"physical": id + 4, "logic": id, "vnpus": []})).collect();
    let hardware = json!({"card": "A2", "chip_name": "910B3", "ai_cores": "Unknown", "chips": chips});
    let rank = |id: i64, codes: &[&str]| RankNotice {
        device: DeviceId::new((id + 4).to_string()),
        rank: Rank(id + 8),
        codes: codes.iter().map(|code| code.parse().unwrap()).collect(),
    };
    let notice = Notice {
        id: NoticeId(1),
        recovery: RecoveryId(1),
        holder: HolderId::new("uid"),
        job: JobName::new("a/train"),
        progress,
        step,
        first_step: Step::Reset,
        ranks: vec![rank(0, &["ascend:8C1FA006", "device:REPAIR_FAILED"]), rank(1, &[])],
        opens,
    };
    Letter::new(&notice, node, &serde_json::from_value(hardware).unwrap())
}

fn opening(node: &str) -> Letter {
    letter(node, Step::Reset, Progress::Unrecovered, true)
}

fn map(text: &str) -> ConfigMap {
    serde_json::from_value(json!({"metadata": {"name": "reset-config-train"}, "data": {RECORD: text}}))
        .unwrap()
}

fn written(verdict: Verdict) -> ConfigMap {
    match verdict {
        Verdict::Write(map) => map,
        other => panic!("{other:?}"),
    }
}

fn value(map: &ConfigMap, key: &str) -> String {
    map.data.as_ref().unwrap()[key].clone()
}

fn record(map: &ConfigMap) -> Value {
    serde_json::from_str(&value(map, RECORD)).unwrap()
}

#[test]
fn the_first_entry_has_upstreams_check_codes() {
    let opened = written(opening("n1").judge(&map("{}"), NOW));
    assert_eq!(
        value(&opened, CHECK_CODE),
        "66e344fe18bf7b4387c17a16a1a0e64dc8f489429127a72f7095fb0f4142ad52"
    );
    assert_eq!(value(&opened, "restartType"), "hotReset");
    let ranks = opening("n1").fault_ranks(&ConfigMap::default(), NOW);
    assert_eq!(value(&ranks, CHECK_CODE), "4ca7b863565122df209322f6ab18cf80af11150dc5f452370ea2533816c716dd");
}

#[test]
fn our_own_entry_is_known_again_and_counted_once() {
    let opened = written(letter("n1", Step::Restart, Progress::Unrecovered, true).judge(&map(""), NOW));
    let climbed = written(opening("n1").judge(&opened, NOW));
    assert_eq!(opening("n1").judge(&climbed, NOW), Verdict::Stands);
    assert_eq!(
        (&record(&climbed)["RetryTime"], &record(&climbed)["RankList"][0]["Policy"]),
        (&json!(1), &json!("reset"))
    );
    for ending in [Progress::Recovered, Progress::Failed] {
        let closing = letter("n1", Step::Reset, ending, false);
        assert_eq!(closing.judge(&written(closing.judge(&climbed, NOW)), NOW), Verdict::Stands);
    }
}

#[test]
fn the_fields_of_other_writers_are_kept() {
    let theirs = r#"{"RankList":null,"RetryTime":4,"GracefulExit":1,"FaultFlushing":true,"RestartFaultProcess":true,"New":[1]}"#;
    let mut ours = record(&written(opening("n1").judge(&map(theirs), NOW)));
    ours["RankList"].take();
    let kept = json!({"RankList": null, "UpdateTime": NOW, "RetryTime": 5, "GracefulExit": 1,
        "FaultFlushing": true, "RestartFaultProcess": true, "New": [1]});
    assert_eq!(ours, kept);
}

#[test]
fn faults_on_two_nodes_end_the_tolerance_of_both_until_a_new_pod_comes() {
    let opened = written(opening("n1").judge(&map("{}"), NOW));
    let Verdict::Clash(failed) = opening("n2").judge(&opened, NOW) else { panic!("no clash") };
    let entry = &record(&failed)["RankList"][0];
    assert_eq!((&entry["Policy"], &entry["Status"]), (&json!("isolate"), &json!("failed")));
    for letter in [opening("n1"), opening("n2"), letter("n1", Step::Reset, Progress::Recovered, false)] {
        assert!(matches!(letter.judge(&failed, NOW), Verdict::Refuse(cause) if cause.contains("has failed")));
    }

    let fresh = cleared(&failed, NOW).unwrap();
    assert_eq!((cleared(&fresh, NOW), &record(&fresh)["RankList"]), (None, &json!([])));
    assert!(matches!(
        letter("n2", Step::Reset, Progress::Failed, false).judge(&fresh, NOW),
        Verdict::Refuse(_)
    ));
    assert_eq!(record(&written(opening("n3").judge(&fresh, NOW)))["RetryTime"], 2);
}

#[test]
fn a_record_that_cannot_be_read_is_named_and_left_alone() {
    for (text, cause) in
        [("[]", "is no JSON object"), ("{\n\"RetryTime\": \"x\"}", "at line 2"), ("{", "EOF")]
    {
        let verdict = opening("n1").judge(&map(text), NOW);
        let names_it = |said: &str| {
            said.contains("reset.json in its ConfigMap reset-config-train") && said.contains(cause)
        };
        assert!(matches!(&verdict, Verdict::Refuse(said) if names_it(said)), "{verdict:?}");
    }
    written(opening("n1").judge(&map("\u{feff}{\"status\": \"initialized\"}\r\n"), NOW));
}

#[test]
fn fuzz_whatever_a_job_has_written_what_we_write_is_known_again() {
    let samples = [
        r#"{"RankList": [], "UpdateTime": 0, "RetryTime": 1, "Theirs": {"a": ["<b>", 1.5]}}"#,
        r#"{"RankList": [{"RankId": 1, "Status": "unrecovered", "ErrorCode": [1]}], "UpdateTime": 1}"#,
    ];
    let letter = opening("n1");
    chipmedic_fuzz::text_mutations(&samples, |text| match letter.judge(&map(text), NOW) {
        Verdict::Write(map) => assert_eq!(letter.judge(&map, NOW), Verdict::Stands),
        Verdict::Clash(map) => assert_eq!(record(&map)["RankList"][0]["Policy"], ISOLATE),
        Verdict::Refuse(cause) => assert!(cause.contains("reset-config-train")),
        Verdict::Stands => panic!("{text} is not ours"),
    });
}
