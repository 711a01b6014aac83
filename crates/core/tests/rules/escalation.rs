use chipmedic_core::{BlindCause, Code, EscalationKind, Input};

use crate::world::{NOTHING, World, chip};

/// The link is down for so many seconds, and then up.
fn outage(world: &mut World, seconds: u64) {
    world.find(&["DOWN"]);
    world.wait(seconds);
    world.find(&["DOWN"]);
    world.find(&[]);
}

#[test]
fn what_lasts_is_raised_until_it_has_stayed_away() {
    let mut world = World::new();
    outage(&mut world, 20);
    assert_eq!(world.take_events(), ["+DOWN", "-DOWN Cleared"]);
    world.find(&["DOWN"]);
    world.wait(21);
    world.find(&["DOWN"]);
    world.wait(600);
    world.find(&[]);
    world.wait(59);
    outage(&mut world, 1);
    world.wait(59);
    assert_eq!(world.states(), ["chip0 faulty"]);
    world.wait(1);
    assert_eq!(world.take_events().last().unwrap(), "-DOWN Quiet");
}

#[test]
fn blind_time_does_not_make_a_condition_last() {
    let mut world = World::new();
    world.find(&["DOWN"]);
    world.tell("driver", Input::Blind(BlindCause::NoData));
    world.wait(600);
    world.find(&["DOWN"]);
    assert_eq!(world.take_events(), ["+DOWN"]);
}

#[test]
fn only_episodes_that_lasted_count_and_the_count_outlives_restarts_and_reboots() {
    let mut world = World::new();
    let is_manual =
        |world: &World| world.node.snapshot().faults().flat_map(|f| &f.reports).any(|r| r.is_manual());
    for seconds in [21, 5, 5, 21, 21] {
        assert!(!is_manual(&world));
        world.wait(700);
        world.reboot();
        world.tell("driver", Input::Seeing);
        outage(&mut world, seconds);
    }
    world.reboot();
    world.tell("driver", Input::Seeing);
    world.wait(48 * 3600 - 1);
    assert!(is_manual(&world));
    world.wait(1);
    assert!(!is_manual(&world));
}

#[test]
fn occurrences_count_within_their_window_and_a_person_ends_the_separation() {
    let mut world = World::new();
    for wait in [3601, 3600, 100_000] {
        world.log("AGAIN");
        world.wait(wait);
    }
    assert_eq!(world.take_events()[4..], ["+AGAIN", "~AGAIN isolate", "~AGAIN isolate"]);
    world.find(&[]);
    world.tell("driver", Input::Reinstated(chip(0).id));
    assert_eq!(world.take_events(), ["-AGAIN Released"]);
}

#[test]
fn an_escalation_goes_with_its_rule_but_a_persons_word_stays() {
    let mut world = World::new();
    world.find(&[]);
    for (code, kind) in [("t:AGAIN", EscalationKind::Repeating), ("device:SET_ASIDE", EscalationKind::ByHand)]
    {
        let code: Code = code.parse().unwrap();
        world.tell(
            "driver",
            Input::Adopted { device: chip(0).id, code, kind, since: jiff::Timestamp::UNIX_EPOCH },
        );
    }
    world.regrade(|catalog| catalog.drop_rules("t"));
    assert_eq!(world.take_events(), ["+AGAIN", "+SET_ASIDE", "-AGAIN Ignored"]);
}

#[test]
fn an_unlisted_code_keeps_the_severity_that_its_event_had() {
    let mut world = World::new();
    world.find(&["NEW/minor"]);
    world.take_events();
    world.restart();
    world.find(&["NEW"]);
    assert_eq!(world.take_events(), NOTHING);
    world.find(&["NEW", "OTHER"]);
    assert_eq!(world.states(), ["chip0 faulty"]);
}

#[test]
fn a_condition_that_is_reported_as_a_one_off_passes() {
    let mut world = World::new();
    world.log("HOT");
    world.wait(5);
    assert_eq!(world.take_events(), ["+HOT", "-HOT Quiet"]);
}

#[test]
fn a_condition_that_outlives_a_reboot_lasts_anew() {
    let mut world = World::new();
    for _ in 0..2 {
        world.tell("driver", Input::Seeing);
        world.find(&["DOWN"]);
        world.wait(21);
        world.find(&["DOWN"]);
        assert_eq!(world.states(), ["chip0 faulty"]);
        world.reboot();
    }
}

#[test]
fn one_offs_of_a_code_that_must_last_do_not_count() {
    let mut world = World::new();
    (0..10).for_each(|_| world.log("DOWN"));
    assert_eq!(world.take_events(), ["+DOWN"]);
}
