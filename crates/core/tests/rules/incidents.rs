//! How faults are grouped into incidents.

use chipmedic_core::*;

use crate::world::{World, chip, readable};

/// As `1 Fault t:STUCK of [STUCK, BUG] 10-40`, with the seconds since the first began.
fn briefs(world: &World) -> Vec<String> {
    let start = world.incidents.values().next().unwrap().began;
    let second = |time: jiff::Timestamp| time.duration_since(start).as_secs().to_string();
    let brief = |it: &Incident| {
        let codes: Vec<&str> = it.faults.iter().map(|it| it.code.name()).collect();
        let (cause, end) = (it.cause().unwrap().code.name(), it.ended.map(second).unwrap_or_default());
        format!("{} {:?} {cause} of {} {}-{end}", it.id, it.kind(), codes.join(","), second(it.began))
    };
    world.incidents.values().map(brief).collect()
}

fn watched() -> World {
    let mut world = World::new();
    world.find(&[]);
    world
}

#[test]
fn a_note_opens_no_incident_and_the_cause_is_the_worst_of_the_first_minute() {
    let mut world = watched();
    world.log("BUG");
    assert!(world.incidents.is_empty());
    world.log("HEALS");
    world.wait(5);
    (0..3).for_each(|_| world.log("STUCK"));
    world.wait(120);
    world.log("FELL");
    world.wait(5);
    world.release("chip0");
    world.wait(5);
    world.log("STUCK");
    assert_eq!(
        briefs(&world),
        ["1 Fault STUCK of HEALS,BUG,STUCK,FELL 0-130", "2 Fault STUCK of STUCK 135-"]
    );
    assert_eq!(world.incidents[&IncidentId(1)].cause().unwrap().count, 3);
}

#[test]
fn a_lasting_degradation_neither_swallows_outages_nor_holds_them_open() {
    let mut world = watched();
    world.find(&["HOT"]);
    for _ in 0..2 {
        world.wait(100);
        world.log("HEALS");
        world.wait(60);
    }
    let expected =
        ["1 Degraded HOT of HOT 0-", "2 Fault HEALS of HEALS 100-160", "3 Fault HEALS of HEALS 260-320"];
    assert_eq!(briefs(&world), expected);
    assert_eq!(world.incidents[&IncidentId(1)].outages, []);
}

#[test]
fn a_degradation_that_outlasts_the_outage_which_it_joined_gets_an_incident_of_its_own() {
    let mut world = watched();
    world.log("HEALS");
    world.find(&["HOT"]);
    world.wait(60);
    assert_eq!(briefs(&world), ["1 Fault HEALS of HEALS,HOT 0-60", "2 Degraded HOT of HOT 60-"]);
}

#[test]
fn an_incident_follows_its_board_from_an_address_to_an_identity_and_not_to_the_next_board() {
    let mut world = World::new();
    world.log("FELL");
    world.find(&[]);
    world.wait(10);
    world.list(vec![readable(DeviceInfo { id: DeviceId::new("UUID-new"), ..chip(0) })]);
    world.log("FELL");
    assert_eq!(briefs(&world), ["1 Fault FELL of FELL 0-10", "2 Fault FELL of FELL 10-"]);
    let boards: Vec<_> = world.incidents.values().map(Incident::board).collect();
    assert_eq!(boards, [Some("UUID-0"), Some("UUID-new")]);
    let outages = &world.incidents[&IncidentId(1)].outages;
    let lost: i64 = outages.iter().map(|it| it.until.unwrap().duration_since(it.from).as_secs()).sum();
    assert_eq!(lost, 10);
}

#[test]
fn a_fault_that_outlives_a_reboot_stays_one_incident() {
    let mut world = watched();
    world.log("FELL");
    world.reboot();
    world.log("FELL");
    world.find(&[]);
    assert_eq!(briefs(&world), ["1 Fault FELL of FELL,FELL 0-"]);
    assert!(world.incidents[&IncidentId(1)].saw_reboot);
}

#[test]
fn a_flood_of_codes_leaves_the_record_bounded_with_its_cause_and_what_keeps_it_open() {
    let mut world = watched();
    world.log("STUCK");
    for round in 0..5 {
        (0..40).for_each(|code| world.log(&format!("N{round}_{code}/minor")));
        world.wait(100);
    }
    world.log("WORN");
    let incident = &world.incidents[&IncidentId(1)];
    assert_eq!((world.incidents.len(), incident.faults.len()), (1, 64));
    assert_eq!(incident.cause().unwrap().code.name(), "STUCK");
    assert!(incident.faults.iter().any(|it| it.code.name() == "WORN" && it.stands));
}
