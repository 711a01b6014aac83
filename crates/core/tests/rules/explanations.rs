//! A bare number from the driver, and the log's line that says how bad it is.

use chipmedic_core::*;

use crate::world::{NOTHING, World, chip, readable};

const CATALOG: &str = r#"
"t:WIRE" = { level = "reset", ends = "reset", explained_by = "log", meaning = "" }
"t:WIRE/harmless" = { level = "note", ends = "1m", meaning = "" }
"#;

fn world() -> World {
    let mut world = World::new();
    world.regrade(|catalog| *catalog = Catalog::new(&[CATALOG]).unwrap());
    world.list(vec![readable(chip(0))]);
    world
}

fn bare(world: &mut World) {
    world.tell("driver", Input::Occurred(World::occurrence("WIRE", 0, 0)));
}

fn latched(world: &mut World) {
    let finding = Finding {
        subject: Subject::Device(chip(0).id),
        check: Check::new("all"),
        claim: Claim::new(Code::new("t", "WIRE"), ""),
        persistence: Persistence::Latched,
    };
    let reading = Reading { devices: vec![readable(chip(0))], findings: vec![finding], ..Reading::default() };
    world.tell("driver", Input::Reading(reading));
}

#[test]
fn a_bare_number_yields_to_its_line_whichever_comes_first() {
    let mut world = world();
    bare(&mut world);
    latched(&mut world);
    world.wait(4);
    world.log("WIRE/harmless");
    world.wait(30);
    bare(&mut world);
    world.wait(60);
    latched(&mut world);
    assert_eq!(world.take_events(), ["+WIRE", "-WIRE Quiet"]);
}

#[test]
fn a_bare_number_counts_if_no_line_comes_or_only_an_old_one_did() {
    let mut world = world();
    world.log("WIRE/harmless");
    world.wait(100);
    world.take_events();
    bare(&mut world);
    world.wait(4);
    assert_eq!(world.take_events(), NOTHING);
    world.wait(1);
    assert_eq!(world.states(), ["chip0 faulty"]);
}

#[test]
fn a_bare_number_counts_at_once_while_the_log_is_blind() {
    let mut world = world();
    world.tell("log", Input::Blind(BlindCause::Unreachable(String::new())));
    bare(&mut world);
    assert_eq!(world.states(), ["chip0 faulty"]);
}

#[test]
fn what_waits_for_the_log_outlives_a_restart() {
    for report in [bare, latched] {
        for (line, state) in [(None, "chip0 faulty"), (Some("WIRE/harmless"), "chip0 healthy")] {
            let mut world = world();
            let restart = |world: &mut World| {
                world.restart();
                world.regrade(|catalog| *catalog = Catalog::new(&[CATALOG]).unwrap());
            };
            restart(&mut world);
            report(&mut world);
            restart(&mut world);
            world.wait(20);
            assert_eq!(world.take_events(), NOTHING);
            line.inspect(|line| world.log(line));
            world.tell("log", Input::Seeing);
            world.tell("driver", Input::Seeing);
            world.list(vec![readable(chip(0))]);
            world.wait(1);
            assert_eq!(world.states(), [state]);
        }
    }
}
