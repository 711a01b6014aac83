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
pub(super) struct Letter {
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

impl Letter {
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
        let standing = record.rank_list.take().unwrap_or_default();
        // A writer that is not ours leaves the annotation as it finds it.
        let is_ours = map.annotations().get(AUTHOR) == Some(&self.author)
            && !standing.is_empty()
            && standing.iter().all(|theirs| self.entries.iter().any(|ours| ours.rank_id == theirs.rank_id));
        let says = |entries: &[Entry]| -> Vec<(String, String)> {
            entries.iter().map(|entry| (entry.status.clone(), entry.policy.clone())).collect()
        };
        let is_open = !standing.is_empty() && standing.iter().all(|entry| entry.status == UNRECOVERED);
        if is_ours && says(&standing) == says(&self.entries) {
            return Verdict::Stands;
        }
        if standing.iter().any(|entry| entry.policy == ISOLATE) {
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

    /// The job's `fault-config` ConfigMap with this letter's ranks.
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
        // It comes with the job's manifest, where people leave it blank and editors put marks into it.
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
mod tests;
