//! `reset.json` in a job's ConfigMap, and what a notice does to it. Pure.

use std::collections::BTreeMap;

use chipmedic_ascend::hardware::Hardware;
use chipmedic_core::{Notice, Progress, Step};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{go_json, node_health};

const RECORD: &str = "reset.json";
const CHECK_CODE: &str = "checkCode";
/// Names the recovery that wrote the list. Ranks cannot: on inference nodes all are -1.
pub const AUTHOR: &str = "chipmedic/recovery";
const ISOLATE: &str = "isolate";
const UNRECOVERED: &str = "unrecovered";
const FAILED: &str = "failed";

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Record {
    rank_list: Option<Vec<Entry>>,
    update_time: i64,
    retry_time: i64,
    fault_flushing: bool,
    graceful_exit: i64,
    restart_fault_process: bool,
    /// Others write here too.
    #[serde(flatten)]
    rest: BTreeMap<String, Value>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Entry {
    rank_id: i64,
    logic_id: i64,
    status: String,
    policy: String,
    initial_policy: String,
    error_code: Option<Vec<Value>>,
    error_code_hex: String,
}

/// A notice as one node writes it.
pub(super) struct JobMessage {
    author: String,
    entries: Vec<Entry>,
    opens: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    /// The ConfigMap says it already.
    Stands,
    Write(ConfigMap),
    /// Another node is at work on the job, and this ends the tolerance of both.
    Clash(ConfigMap),
    Refuse(String),
}

fn policy(step: Step) -> &'static str {
    match step {
        Step::Retry => "restart_request",
        Step::Restart => "restart",
        Step::Reset => "reset",
    }
}

impl JobMessage {
    pub fn new(notice: &Notice, node: &str, hardware: &Hardware) -> Self {
        let (status, now) = match notice.progress {
            Progress::Unrecovered => (UNRECOVERED, policy(notice.step)),
            Progress::Recovered => ("recovered", policy(notice.step)),
            Progress::Failed => (FAILED, ISOLATE),
        };
        let entries = notice.ranks.iter().map(|rank| {
            let chip = hardware.chips.iter().find(|chip| chip.physical.device_id() == rank.device);
            let mut codes: Vec<String> = rank.codes.iter().filter_map(node_health::code_text).collect();
            codes.sort();
            codes.dedup();
            Entry {
                rank_id: rank.rank.0,
                logic_id: chip.map_or(-1, |chip| chip.logic.0.into()),
                status: status.to_owned(),
                policy: now.to_owned(),
                initial_policy: policy(notice.first_step).to_owned(),
                error_code: Some(Vec::new()),
                error_code_hex: codes.join(","),
            }
        });
        let mut entries: Vec<Entry> = entries.collect();
        entries.sort_by_key(|entry| (entry.rank_id, entry.logic_id));
        Self {
            author: format!("{node}/{}/{}", notice.holder, notice.recovery.0),
            entries,
            opens: notice.opens,
        }
    }

    pub fn judge(&self, map: &ConfigMap, now: i64) -> Verdict {
        let mut record = match Record::of(map) {
            Ok(record) => record,
            Err(cause) => return Verdict::Refuse(cause),
        };
        let existing = record.rank_list.take().unwrap_or_default();
        // A writer that is not ours leaves the annotation as it finds it.
        let is_ours = map.annotations().get(AUTHOR) == Some(&self.author)
            && !existing.is_empty()
            && existing.iter().all(|theirs| self.entries.iter().any(|ours| ours.rank_id == theirs.rank_id));
        let says = |entries: &[Entry]| -> Vec<(String, String)> {
            entries.iter().map(|entry| (entry.status.clone(), entry.policy.clone())).collect()
        };
        let is_open = !existing.is_empty() && existing.iter().all(|entry| entry.status == UNRECOVERED);
        if is_ours && says(&existing) == says(&self.entries) {
            return Verdict::Stands;
        }
        if existing.iter().any(|entry| entry.policy == ISOLATE) {
            return Verdict::Refuse(format!("its ConfigMap {} says that it has failed", map.name_any()));
        }
        if is_ours && is_open {
            return Verdict::Write(self.write(map, record, self.entries.clone(), now));
        }
        if !self.opens {
            return Verdict::Refuse(format!("someone else has rewritten its ConfigMap {}", map.name_any()));
        }
        if is_open && record.update_time != 0 {
            let fail =
                |entry: &Entry| Entry { status: FAILED.into(), policy: ISOLATE.into(), ..entry.clone() };
            return Verdict::Clash(self.write(map, record, self.entries.iter().map(fail).collect(), now));
        }
        record.retry_time = record.retry_time.saturating_add(1);
        let mut map = self.write(map, record, self.entries.clone(), now);
        map.data.get_or_insert_default().insert("restartType".to_owned(), "hotReset".to_owned());
        Verdict::Write(map)
    }

    fn write(&self, map: &ConfigMap, record: Record, entries: Vec<Entry>, now: i64) -> ConfigMap {
        let record = Record { rank_list: Some(entries), update_time: now, ..record };
        let mut map = with_text(map, RECORD, go_json::to_string(&record));
        map.annotations_mut().insert(AUTHOR.to_owned(), self.author.clone());
        map
    }

    /// The job's `fault-config` ConfigMap with this message's ranks.
    pub fn fault_ranks(&self, map: &ConfigMap, now: i64) -> ConfigMap {
        let ranks: Vec<i64> = self.entries.iter().map(|entry| entry.rank_id).collect();
        let text = go_json::to_string(&serde_json::json!({"FaultRank": ranks, "UpdateTime": now}));
        with_text(map, "fault-npus", text)
    }
}

/// The ConfigMap without what an earlier pod of the job was told, if it has any of that.
pub(super) fn cleared(map: &ConfigMap, now: i64) -> Option<ConfigMap> {
    let record = Record::of(map).ok().filter(|record| record.update_time != 0)?;
    record.rank_list.as_ref().filter(|list| !list.is_empty())?;
    let record = Record { rank_list: Some(Vec::new()), update_time: now, ..record };
    Some(with_text(map, RECORD, go_json::to_string(&record)))
}

impl Record {
    fn of(map: &ConfigMap) -> Result<Self, String> {
        let name = map.name_any();
        let text = map.data.as_ref().and_then(|data| data.get(RECORD));
        let text = text.ok_or_else(|| format!("its ConfigMap {name} has no key {RECORD}"))?;
        // It comes with the job's manifest, where people leave it blank and editors add a byte order mark.
        match text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}') {
            "" => Ok(Self::default()),
            text if !text.starts_with('{') => {
                Err(format!("{RECORD} in its ConfigMap {name} is no JSON object"))
            }
            text => serde_json::from_str(text)
                .map_err(|cause| format!("{RECORD} in its ConfigMap {name}: {cause}")),
        }
    }
}

fn with_text(map: &ConfigMap, key: &str, text: String) -> ConfigMap {
    let mut map = map.clone();
    let check_code = go_json::check_code(&text);
    map.data.get_or_insert_default().extend([(key.to_owned(), text), (CHECK_CODE.to_owned(), check_code)]);
    map
}

#[cfg(test)]
mod tests {
    use chipmedic_core::{DeviceId, HolderId, JobName, NoticeId, Rank, RankNotice, RecoveryId};
    use serde_json::json;

    use super::*;

    const NOW: i64 = 1_780_000_000;

    /// From the node's second pod of eight chips, whose first chip has a fault.
    fn message(node: &str, step: Step, progress: Progress, opens: bool) -> JobMessage {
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
        JobMessage::new(&notice, node, &serde_json::from_value(hardware).unwrap())
    }

    fn opening(node: &str) -> JobMessage {
        message(node, Step::Reset, Progress::Unrecovered, true)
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
        assert_eq!(
            value(&ranks, CHECK_CODE),
            "4ca7b863565122df209322f6ab18cf80af11150dc5f452370ea2533816c716dd"
        );
    }

    #[test]
    fn our_own_entry_is_known_again_and_counted_once() {
        let opened = written(message("n1", Step::Restart, Progress::Unrecovered, true).judge(&map(""), NOW));
        let climbed = written(opening("n1").judge(&opened, NOW));
        assert_eq!(opening("n1").judge(&climbed, NOW), Verdict::Stands);
        assert_eq!(
            (&record(&climbed)["RetryTime"], &record(&climbed)["RankList"][0]["Policy"]),
            (&json!(1), &json!("reset"))
        );
        for ending in [Progress::Recovered, Progress::Failed] {
            let closing = message("n1", Step::Reset, ending, false);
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
        for message in [opening("n1"), opening("n2"), message("n1", Step::Reset, Progress::Recovered, false)]
        {
            assert!(
                matches!(message.judge(&failed, NOW), Verdict::Refuse(cause) if cause.contains("has failed"))
            );
        }

        let fresh = cleared(&failed, NOW).unwrap();
        assert_eq!((cleared(&fresh, NOW), &record(&fresh)["RankList"]), (None, &json!([])));
        assert!(matches!(
            message("n2", Step::Reset, Progress::Failed, false).judge(&fresh, NOW),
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
        let message = opening("n1");
        chipmedic_fuzz::text_mutations(&samples, |text| match message.judge(&map(text), NOW) {
            Verdict::Write(map) => assert_eq!(message.judge(&map, NOW), Verdict::Stands),
            Verdict::Clash(map) => assert_eq!(record(&map)["RankList"][0]["Policy"], ISOLATE),
            Verdict::Refuse(cause) => assert!(cause.contains("reset-config-train")),
            Verdict::Stands => panic!("{text} is not ours"),
        });
    }
}
