use chipmedic_core::{EventDetail, SourceName, State};
use rusqlite::Connection;

use super::*;

fn event(what: EventDetail) -> Event {
    Event { time: jiff::Timestamp::UNIX_EPOCH, what }
}

fn state() -> BTreeMap<Document, Value> {
    [(Document::Node, serde_json::to_value(State::default()).unwrap())].into()
}

fn history(store: &Store) -> Vec<(EventId, Event)> {
    store.events(EventId(0), store.history_end(), usize::MAX).unwrap()
}

#[test]
fn noise_is_bounded_and_never_pushes_out_a_serious_event() {
    let dir = tempfile::tempdir().unwrap();
    let mut store = Store::open(dir.path()).unwrap();
    let noise = (0..6000).map(|lost| event(EventDetail::Gap { source: SourceName::new("log"), lost }));
    let events: Vec<Event> = [event(EventDetail::Rebooted)].into_iter().chain(noise).collect();
    store.commit(&BTreeMap::new(), &events).unwrap();

    let kept = history(&store);
    assert_eq!(kept.len(), 5001);
    assert_eq!(kept[0], (EventId(1), events[0].clone()));
    assert_eq!(kept[5000], (EventId(6001), events[6000].clone()));
}

#[test]
fn an_event_that_cannot_be_read_hides_no_other() {
    let dir = tempfile::tempdir().unwrap();
    let mut store = Store::open(dir.path()).unwrap();
    store.commit(&state(), &vec![event(EventDetail::Rebooted); 3]).unwrap();
    store
        .writer
        .as_ref()
        .unwrap()
        .connection
        .execute_batch("UPDATE history SET json = '{' WHERE id = 2")
        .unwrap();
    assert_eq!(history(&store).iter().map(|(id, _)| id.0).collect::<Vec<_>>(), [1, 3]);
}

#[test]
fn any_byte_may_be_spoiled_or_cut_off_and_the_loss_is_never_silent() {
    let sound = tempfile::tempdir().unwrap();
    let mut store = Store::open(sound.path()).unwrap();
    for _ in 0..3 {
        store.commit(&state(), &[event(EventDetail::Rebooted)]).unwrap();
    }
    let stored = history(&store);
    for (name, is_cut) in [(DATABASE, false), (DATABASE, true), (LOG, false), (LOG, true)] {
        let bytes = fs::read(sound.path().join(name)).unwrap();
        for at in (0..bytes.len()).filter(|at| *at < 100 || at % 997 == 0) {
            let dir = tempfile::tempdir().unwrap();
            for name in DATABASE_FILES {
                fs::copy(sound.path().join(name), dir.path().join(name)).unwrap();
            }
            let mut bytes = bytes.clone();
            bytes[at] ^= 0x55;
            bytes.truncate(if is_cut { at } else { usize::MAX });
            fs::write(dir.path().join(name), bytes).unwrap();
            let mut store = Store::open(dir.path()).unwrap_or_else(|cause| panic!("{name} at {at}: {cause}"));
            assert!(store.doubt().is_some() || history(&store) == stored, "{name} at {at}");
        }
    }
}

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
    let mut unseen: BTreeSet<String> = Document::FIXED.iter().map(Document::name).collect();
    unseen.extend(["nvml", "dcmi", "lingqu"].map(|it| Document::Description(SourceName::new(it)).name()));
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
                Some(name) => Document::named(name).unwrap().parse(&json),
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
fn a_kill_just_after_a_file_was_moved_aside_loses_nothing_that_could_be_saved() {
    let dir = tempfile::tempdir().unwrap();
    Store::open(dir.path()).unwrap().commit(&state(), &[event(EventDetail::Rebooted)]).unwrap();
    fs::write(dir.path().join(WITNESS), "7").unwrap();
    aside::keep(dir.path()).unwrap();
    let mut store = Store::open(dir.path()).unwrap();
    assert!(store.doubt().is_some() && store.documents.contains_key(&Document::Node.name()));
}

#[test]
fn an_agent_of_an_older_release_keeps_ours_out() {
    let dir = tempfile::tempdir().unwrap();
    let theirs = File::create(dir.path().join("lock")).unwrap();
    theirs.lock().unwrap();
    assert!(matches!(Store::open(dir.path()), Err(StoreError::InUse(_))));
}

#[test]
fn the_lock_file_of_another_program_is_not_emptied() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("lock"), "pid 7").unwrap();
    Store::open(dir.path()).unwrap();
    assert_eq!(fs::read_to_string(dir.path().join("lock")).unwrap(), "pid 7");
}

#[test]
fn our_agent_keeps_one_of_an_older_release_out() {
    let dir = tempfile::tempdir().unwrap();
    for _first_and_later_start in 0..2 {
        let _ours = Store::open(dir.path()).unwrap();
        let theirs = File::create(dir.path().join("lock")).unwrap();
        assert!(matches!(theirs.try_lock(), Err(TryLockError::WouldBlock)));
    }
}

#[test]
fn a_release_that_knows_no_checksums_may_write_in_between() {
    let dir = tempfile::tempdir().unwrap();
    Store::open(dir.path()).unwrap().commit(&[(Document::Hooks, Value::Array(vec![]))].into(), &[]).unwrap();
    let as_it_writes = "INSERT OR REPLACE INTO documents VALUES ('hooks', '[ ]')";
    Connection::open(path_in(dir.path())).unwrap().execute_batch(as_it_writes).unwrap();
    assert_eq!(Store::open(dir.path()).unwrap().doubt(), None);
}

#[test]
fn the_grades_of_the_fault_config_map_outlive_damage() {
    let dir = tempfile::tempdir().unwrap();
    let mut memory = chipmedic_mindcluster::Memory::default();
    memory.fault_config.insert("faultCode.json".to_owned(), "{}".to_owned());
    let documents = [(Document::Mindcluster, serde_json::to_value(&memory).unwrap())].into();
    Store::open(dir.path()).unwrap().commit(&documents, &[]).unwrap();
    fs::write(path_in(dir.path()), [7; 8192]).unwrap();
    let store = Store::open(dir.path()).unwrap();
    assert_eq!(store.load::<chipmedic_mindcluster::Memory>(Document::Mindcluster).unwrap(), memory);
}
