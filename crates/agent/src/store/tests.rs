//! The store under noise, damage and kills.

use std::{collections::BTreeMap, fs};

use chipmedic_core::{Event, EventDetail, EventId, SourceName, State};
use rusqlite::Connection;
use serde_json::Value;

use super::{layout::*, *};

fn kinds() -> DocumentKinds {
    DocumentKinds(vec![Document::<Vec<u8>>::new("hooks", AfterDamage::Forget).kind()])
}

fn event(what: EventDetail) -> Event {
    Event { time: jiff::Timestamp::UNIX_EPOCH, what, incident: None }
}

fn state() -> BTreeMap<String, Value> {
    [(NODE.name.into(), serde_json::to_value(State::default()).unwrap())].into()
}

fn history(store: &Store) -> Vec<(EventId, Event)> {
    store.events(EventId(0), store.history_end(), usize::MAX).unwrap()
}

#[test]
fn noise_is_bounded_and_never_pushes_out_a_serious_event() {
    let dir = tempfile::tempdir().unwrap();
    let mut store = Store::open(dir.path(), &kinds()).unwrap();
    let noise = (0..6000).map(|lost| event(EventDetail::Gap { source: SourceName::new("log"), lost }));
    let events: Vec<Event> = [event(EventDetail::Rebooted)].into_iter().chain(noise).collect();
    store.commit(&BTreeMap::new(), &events, &Default::default()).unwrap();

    let kept = history(&store);
    assert_eq!(kept.len(), 5001);
    assert_eq!(kept[0], (EventId(1), events[0].clone()));
    assert_eq!(kept[5000], (EventId(6001), events[6000].clone()));
}

#[test]
fn incidents_are_bounded_and_neither_an_open_one_nor_a_withdrawal_gives_way_to_noise() {
    let dir = tempfile::tempdir().unwrap();
    let mut store = Store::open(dir.path(), &kinds()).unwrap();
    let time = jiff::Timestamp::UNIX_EPOCH;
    let incident = |id: u64| {
        let fault = serde_json::json!({
            "id": id, "code": "t:X", "level": "reset", "message": "", "meaning": "", "since": time, "count": 1,
            "withdraws": id == 2, "stands": false,
        });
        let json = serde_json::json!({
            "id": id, "began": time, "ended": (id > 1).then_some(time),
            "faults": [fault], "workloads": [], "actions": [], "outages": [],
        });
        (chipmedic_core::IncidentId(id), serde_json::from_value(json).unwrap())
    };
    let writes = super::IncidentWrites { records: (1..=1100).map(incident).collect(), labels: Vec::new() };
    store.commit(&state(), &[], &writes).unwrap();
    let kept: Vec<u64> =
        store.incidents(Default::default(), u32::MAX).unwrap().iter().map(|it| it.id.0).collect();
    assert_eq!(kept, Vec::from_iter([1, 2].into_iter().chain(101..=1100)));

    assert_eq!(store.incidents_whole_since(), None);
    let withdrawal = |id: u64| {
        let (id, mut it): (_, chipmedic_core::Incident) = incident(id);
        (it.faults[0].withdraws, it.ended) = (true, Some(time + std::time::Duration::from_secs(id.0)));
        (id, it)
    };
    let writes =
        super::IncidentWrites { records: (2000..3010).map(withdrawal).collect(), labels: Vec::new() };
    store.commit(&state(), &[], &writes).unwrap();
    assert_eq!(store.incidents_whole_since().map(|it| it.as_second()), Some(2010));
}

#[test]
fn an_event_that_cannot_be_read_hides_no_other() {
    let dir = tempfile::tempdir().unwrap();
    let mut store = Store::open(dir.path(), &kinds()).unwrap();
    store.commit(&state(), &vec![event(EventDetail::Rebooted); 3], &Default::default()).unwrap();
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
    let mut store = Store::open(sound.path(), &kinds()).unwrap();
    for _ in 0..3 {
        store.commit(&state(), &[event(EventDetail::Rebooted)], &Default::default()).unwrap();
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
            let mut store =
                Store::open(dir.path(), &kinds()).unwrap_or_else(|cause| panic!("{name} at {at}: {cause}"));
            assert!(store.doubt().is_some() || history(&store) == stored, "{name} at {at}");
        }
    }
}

#[test]
fn a_kill_just_after_a_file_was_moved_aside_loses_nothing_that_could_be_saved() {
    let dir = tempfile::tempdir().unwrap();
    Store::open(dir.path(), &kinds())
        .unwrap()
        .commit(&state(), &[event(EventDetail::Rebooted)], &Default::default())
        .unwrap();
    fs::write(dir.path().join(WITNESS), "7").unwrap();
    aside::keep(dir.path()).unwrap();
    let mut store = Store::open(dir.path(), &kinds()).unwrap();
    assert!(store.doubt().is_some() && store.documents.contains_key(&*NODE.name));
}

#[test]
fn a_release_that_knows_no_checksums_may_write_in_between() {
    let dir = tempfile::tempdir().unwrap();
    Store::open(dir.path(), &kinds())
        .unwrap()
        .commit(&[("hooks".into(), Value::Array(vec![]))].into(), &[], &Default::default())
        .unwrap();
    let as_it_writes = "INSERT OR REPLACE INTO documents VALUES ('hooks', '[ ]')";
    Connection::open(path_in(dir.path())).unwrap().execute_batch(as_it_writes).unwrap();
    assert_eq!(Store::open(dir.path(), &kinds()).unwrap().doubt(), None);
}
