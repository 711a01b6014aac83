//! Reads files with the output of `incidents --json` and `status --json`.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use chipmedic_agent::{
    files, usage,
    view::{IncidentView, Status},
};
use chipmedic_core::{IncidentId, printable, shortened};
use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde_json::Deserializer;

use crate::cli::fleet::records::{NodeRecords, Records};

const FILE_MIB_MAX: u64 = 256;
const INCIDENTS_MAX: usize = 200_000;
const NODES_MAX: usize = 20_000;
const WANTED: &str = "the output of `incidents --json` or `status --json`";

#[derive(Default)]
pub struct Saved {
    nodes: BTreeMap<String, SavedNode>,
    incident_count: usize,
    /// The time of the newest incident record. A status has no time.
    pub as_of: Option<Timestamp>,
    pub empty_files: Vec<String>,
}

#[derive(Default)]
struct SavedNode {
    status: Option<Status>,
    /// The id alone is not enough, since it starts again at 1 if the node's state is lost.
    incidents: BTreeMap<(Timestamp, IncidentId), IncidentView>,
}

/// What is wrong, and where: a byte offset into the text, and a number of lines after that.
struct Flaw {
    at: usize,
    lines_later: usize,
    cause: String,
}

impl Flaw {
    fn new(at: usize, cause: String) -> Self {
        Self { at, lines_later: 0, cause }
    }

    fn of_json(at: usize, error: &serde_json::Error) -> Self {
        if error.is_eof() {
            return Self::new(at, "the record that begins here is cut short".to_owned());
        }
        // The parser counts its lines from the start of the record.
        let text = error.to_string();
        let cause = text.rsplit_once(" at line ").map_or(text.as_str(), |(cause, _)| cause);
        let kind = if error.is_syntax() { "this is not JSON: " } else { "" };
        let cause = format!("{kind}{}", shortened(&printable(cause), 200));
        Self { at, lines_later: error.line().saturating_sub(1), cause }
    }
}

impl Saved {
    pub fn read(paths: &[PathBuf]) -> anyhow::Result<Self> {
        let mut saved = Self::default();
        for path in paths {
            let name = printable(&path.display().to_string());
            let refuse = |line: Option<usize>, cause: String| {
                usage(format!("{name}{}: {cause}", line.map(|it| format!(":{it}")).unwrap_or_default()))
            };
            let source = if path == Path::new("-") { Path::new("/dev/stdin") } else { path };
            let text =
                files::text_or_pipe(source, FILE_MIB_MAX).map_err(|it| refuse(it.line(), it.to_string()))?;
            let records = saved.add_text(&text).map_err(|flaw| {
                let lines_before = text.bytes().take(flaw.at).filter(|it| *it == b'\n').count();
                refuse(Some(lines_before + flaw.lines_later + 1), flaw.cause)
            })?;
            saved.empty_files.extend((records == 0).then_some(name));
        }
        match saved.empty_files.first().filter(|_| saved.nodes.is_empty()) {
            Some(name) => Err(usage(format!("{name}: it is empty, and no other file has {WANTED}"))),
            None => Ok(saved),
        }
    }

    /// Returns the number of records. They may be on one line or many, and in arrays, as `jq` writes them.
    fn add_text(&mut self, text: &str) -> Result<usize, Flaw> {
        let (mut rest, mut records, mut open_arrays) = (text.trim_start(), 0, 0_usize);
        while let Some(first) = rest.chars().next() {
            let (at, mut length) = (text.len() - rest.len(), 1);
            match first {
                '[' => open_arrays += 1,
                ']' if open_arrays > 0 => open_arrays -= 1,
                ',' if open_arrays > 0 => {}
                '{' => {
                    length = self.add_record(at, rest)?;
                    records += 1;
                }
                _ => {
                    let line = shortened(&printable(rest.lines().next().unwrap_or_default()), 40);
                    return Err(Flaw::new(at, format!("{line:?} is not {WANTED}")));
                }
            }
            rest = rest.get(length..).unwrap_or_default().trim_start();
        }
        match open_arrays {
            0 => Ok(records),
            _ => Err(Flaw::new(text.trim_end().len(), "the array is cut short".to_owned())),
        }
    }

    /// Adds the object with which the text begins, and returns its length.
    fn add_record(&mut self, at: usize, text: &str) -> Result<usize, Flaw> {
        let flaw = |error| Flaw::of_json(at, &error);
        let mut stream = Deserializer::from_str(text).into_iter::<BTreeMap<String, IgnoredAny>>();
        let keys = stream.next().transpose().map_err(flaw)?.unwrap_or_default();
        let record = text.get(..stream.byte_offset()).unwrap_or_default();
        if keys.contains_key("began") {
            self.add_incident(serde_json::from_str(record).map_err(flaw)?);
        } else if keys.contains_key("node_faults") {
            let status: Status = serde_json::from_str(record).map_err(flaw)?;
            let node = self.nodes.entry(status.node.clone()).or_default();
            node.status = Some(status);
        } else {
            return Err(Flaw::new(at, format!("this object is not {WANTED}")));
        }
        if self.incident_count > INCIDENTS_MAX || self.nodes.len() > NODES_MAX {
            let limits = format!("the files have more than {INCIDENTS_MAX} incidents or {NODES_MAX} nodes");
            return Err(Flaw::new(at, limits));
        }
        Ok(record.len())
    }

    fn add_incident(&mut self, incident: IncidentView) {
        self.as_of = self.as_of.max(Some(incident.as_of));
        let known = &mut self.nodes.entry(incident.node.clone()).or_default().incidents;
        let key = (incident.began, incident.id);
        if known.get(&key).is_none_or(|it| it.as_of <= incident.as_of) {
            self.incident_count += usize::from(known.insert(key, incident).is_none());
        }
    }

    pub fn take_records(&mut self) -> Records {
        let node = |(name, SavedNode { status, incidents })| NodeRecords {
            name,
            status,
            incidents: incidents.into_values().collect(),
        };
        Records {
            nodes: std::mem::take(&mut self.nodes).into_iter().map(node).collect(),
            ..Records::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use chipmedic_fuzz as fuzz;

    use super::*;
    use crate::cli::fleet::history::{History, Period, page, screen};

    const INCIDENT: &str = r#"[{"id":1,"node":"a","kind":"fault","device":"gpu0","device_id":"GPU-1",
        "board":"GPU-1","code":"xid:48","level":"reset","message":"m","meaning":"n","count":1,
        "began":"2026-03-02T00:00:00Z","ended":null,"as_of":"2026-03-03T00:00:00Z","outcome":"open",
        "out_of_service_seconds":86400,"faults":[],"workloads":[],"actions":[],
        "outages":[{"device":"gpu0","device_id":"GPU-1","from":"2026-03-02T00:00:00Z","until":null}]}]"#;

    #[test]
    fn fuzz_any_file_is_drawn_or_is_refused_with_a_place_in_it() {
        assert!(matches!(Saved::default().add_text(INCIDENT), Ok(1)));
        fuzz::text_mutations(&[INCIDENT], |text| {
            let mut saved = Saved::default();
            if let Err(flaw) = saved.add_text(text) {
                assert!(flaw.at <= text.len());
                return fuzz::assert_plain(&flaw.cause);
            }
            let (until, records) = (saved.as_of.unwrap_or(Timestamp::MAX), saved.take_records());
            let history = History::of(&records, Period { since: Timestamp::MIN, until });
            let mut out = Vec::new();
            screen::print(&mut out, &history, true).unwrap();
            let plain = anstream::adapter::strip_str(str::from_utf8(&out).unwrap()).to_string();
            plain.lines().for_each(fuzz::assert_plain);
            assert_eq!(page::draw(&history).0.matches("<script").count(), 1);
        });
    }
}
