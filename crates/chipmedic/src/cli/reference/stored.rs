//! Holds every owner's documents against the fixtures of the released format.

use std::{collections::BTreeSet, fs};

use chipmedic_agent::store::{Document, NODE, Store, path_in};
use chipmedic_core::{Event, SourceName};
use chipmedic_mindcluster::DOCUMENT;
use rusqlite::Connection;
use serde_json::Value;

use crate::cli::plan::documents;

fn includes(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (Value::Object(whole), Value::Object(part)) => {
            part.iter().all(|(key, part)| whole.get(key).is_some_and(|whole| includes(whole, part)))
        }
        (Value::Array(whole), Value::Array(part)) => {
            whole.len() == part.len() && whole.iter().zip(part).all(|(whole, part)| includes(whole, part))
        }
        _ => whole == part,
    }
}

/// A renamed field with a default would parse, and lose its value.
#[test]
fn the_fixtures_have_every_kind_of_document_and_no_value_of_theirs_is_dropped() {
    let mut unseen: BTreeSet<String> =
        documents().0.iter().map(|it| &it.name).chain([&NODE.name]).map(ToString::to_string).collect();
    unseen.extend(
        ["nvml", "dcmi", "lingqu"].map(|it| Document::description(&SourceName::new(it)).name.to_string()),
    );
    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/agent/fixtures")).unwrap();
    let is_state = |file: &fs::DirEntry| file.file_name().to_string_lossy().starts_with("state-");
    for fixture in files.map(Result::unwrap).filter(is_state).map(|file| file.path()) {
        let connection = Connection::open_in_memory().unwrap();
        connection.execute_batch(&fs::read_to_string(&fixture).unwrap()).unwrap();
        let query = "SELECT name, json FROM documents UNION ALL SELECT NULL, json FROM history";
        let mut statement = connection.prepare(query).unwrap();
        for row in statement.query_map([], |row| Ok((row.get(0)?, row.get(1)?))).unwrap() {
            let (name, json): (Option<String>, String) = row.unwrap();
            let understood = match &name {
                Some(name) => (documents().named(name).unwrap().parse)(&json),
                None => serde_json::from_str::<Event>(&json).and_then(serde_json::to_value),
            };
            let (understood, stored) = (understood.unwrap(), serde_json::from_str(&json).unwrap());
            assert!(includes(&understood, &stored), "{fixture:?}:\n{stored}\nis read as\n{understood}");
            unseen.retain(|it| Some(it) != name.as_ref());
        }
    }
    assert_eq!(unseen, BTreeSet::new());
}

#[test]
fn the_grades_of_the_fault_config_map_outlive_damage() {
    let dir = tempfile::tempdir().unwrap();
    let mut memory = chipmedic_mindcluster::Memory::default();
    memory.fault_config.insert("faultCode.json".to_owned(), "{}".to_owned());
    let stored = [(DOCUMENT.name.to_string(), serde_json::to_value(&memory).unwrap())].into();
    Store::open(dir.path(), &documents()).unwrap().commit(&stored, &[], &Default::default()).unwrap();
    fs::write(path_in(dir.path()), [7; 8192]).unwrap();
    let store = Store::open(dir.path(), &documents()).unwrap();
    assert_eq!(store.load(&DOCUMENT).unwrap(), memory);
}
