//! Repeat offenders whose repairs are somebody else's, and codes that keep coming back.

use std::time::Duration;

use chipmedic_core::{Code, DeviceInfo, GradeOverride, Input, MaintenanceOrder, Mark, ResetOf, SeenReset};

use crate::world::{World, chip, readable, slot};

const HOUR: u64 = 3600;
pub const DAY: u64 = 24 * HOUR;

impl World {
    pub fn of_boards(count: u8) -> Self {
        let mut world = World::new();
        world.read_boards(count);
        world
    }

    pub fn read_boards(&mut self, count: u8) {
        self.list((0..count).map(|bus| readable(chip(bus))).collect());
    }

    pub fn log_on(&mut self, name: &str, bus: u8) {
        self.tell("log", Input::Occurred(World::occurrence(name, bus, 0)));
    }

    pub fn reset_by_hand(&mut self, bus: u8) {
        let of = ResetOf::Device(slot(bus));
        self.tell("driver", Input::WasReset(SeenReset { of, age: Duration::ZERO, cursor: None }));
    }

    pub fn reboot_with_boards(&mut self, count: u8) {
        self.reboot();
        self.tell("driver", Input::Seeing);
        self.tell("log", Input::Seeing);
        self.read_boards(count);
    }

    pub fn grade(&mut self, code: &str, change: &str) {
        let change: GradeOverride = toml::from_str(change).unwrap();
        self.regrade(|catalog| catalog.set_override(code.parse().unwrap(), change));
    }

    /// Chip 0 has a fault and a reset, and then works for an hour.
    fn incident(&mut self, name: &str) {
        self.log(name);
        self.reset_by_hand(0);
        self.wait(HOUR);
    }

    /// These lines come five seconds apart. Then the node reboots, and works for an hour.
    fn outage(&mut self, boards: u8, lines: &[(&str, u8)]) {
        for &(name, bus) in lines {
            self.log_on(name, bus);
            self.wait(5);
        }
        self.reboot_with_boards(boards);
        self.wait(HOUR);
    }

    /// Every one of so many boards has the condition for five seconds.
    fn blip(&mut self, boards: u8, name: &str) {
        self.find_on(boards, &[name]);
        self.wait(5);
        self.find_on(boards, &[]);
        self.wait(15);
    }

    /// The marks for repeats, as `chip0 REPEAT_OFFENDER`.
    pub fn offenders(&self) -> Vec<String> {
        let snapshot = self.node.snapshot();
        let marks = snapshot.faults().filter(|it| Mark::of(&it.code).is_some_and(Mark::is_for_repeats));
        marks.map(|it| format!("{} {}", it.device.as_ref().unwrap().name, it.code.name())).collect()
    }

    /// Asserts that so many incidents count against chip 0, by how many more it takes to keep it out.
    #[track_caller]
    fn assert_count(&mut self, count: usize) {
        self.wait(HOUR);
        for _ in count..3 {
            assert_eq!(self.offenders(), [""; 0]);
            self.incident("STUCK");
        }
        assert_eq!(self.offenders(), ["chip0 REPEAT_OFFENDER"]);
    }
}

#[test]
fn the_third_repair_in_a_week_keeps_a_board_out_across_reboots_until_it_is_released() {
    let mut world = World::of_boards(2);
    world.incident("STUCK");
    world.wait(3 * DAY);
    world.log("FELL");
    world.reboot_with_boards(2);
    world.wait(3 * DAY);
    assert_eq!(world.states(), ["chip0 healthy", "chip1 healthy"]);
    world.log("MEMORY");
    assert_eq!(
        world.node.snapshot().devices[0].faults[0].message,
        "It has needed a repair 3 times within 7days: t:STUCK on 1970-01-01 00:00 UTC, \
         t:FELL on 1970-01-04 01:00 UTC, t:MEMORY on 1970-01-07 01:00 UTC"
    );
    world.wait(100 * DAY);
    world.reboot_with_boards(2);
    assert_eq!(world.states(), ["chip0 isolated", "chip1 healthy"]);
}

#[test]
fn the_release_of_an_offender_gives_a_clean_slate() {
    let mut world = World::of_boards(1);
    world.assert_count(0);
    world.release("chip0");
    world.assert_count(0);
    world.tell("driver", Input::Reinstated(chip(0).id));
    world.assert_count(0);
}

#[test]
fn repairs_that_are_over_a_week_old_do_not_count() {
    let mut world = World::of_boards(1);
    for _ in 0..5 {
        world.incident("STUCK");
        world.wait(7 * DAY / 2);
    }
    world.assert_count(1);
}

#[test]
fn the_lines_sources_and_repairs_of_one_incident_count_once() {
    let mut world = World::of_boards(1);
    for name in ["MEMORY", "MEMORY", "ASKS", "BUG/fatal"] {
        world.log(name);
        world.wait(700);
    }
    world.find(&["COUNTER"]);
    for _ in 0..3 {
        world.find(&[]);
        world.reset_by_hand(0);
        world.wait(20);
        world.log("STUCK");
    }
    world.reboot_with_boards(1);
    world.assert_count(1);
}

#[test]
fn what_asks_for_no_repair_of_the_board_never_counts() {
    let mut world = World::of_boards(1);
    for _ in 0..3 {
        world.incident("BUG");
        world.incident("HEALS");
        let mut line = World::occurrence("", 0, 0);
        line.claim.code = Code::new("test", "MADE_UP");
        world.tell("test", Input::Occurred(line));
        world.reset_by_hand(0);
        world.wait(HOUR);
    }
    world.assert_count(0);
}

#[test]
fn old_lines_and_those_of_a_pause_never_count() {
    let mut world = World::of_boards(1);
    world.wait(DAY);
    for _ in 0..3 {
        world.tell("log", Input::Occurred(World::occurrence("STUCK", 0, 5 * HOUR)));
        world.reset_by_hand(0);
        world.wait(HOUR);
    }
    let length = Duration::from_secs(DAY);
    world.node.maintain(world.now(), MaintenanceOrder::Begin { length, reason: String::new() });
    (0..3).for_each(|_| world.incident("STUCK"));
    world.wait(DAY);
    world.read_boards(1);
    world.log("STUCK");
    for age in [600, 1200, 1800] {
        world.reset_by_hand(0);
        world.wait(600);
        world.tell("log", Input::Occurred(World::occurrence("STUCK", 0, age)));
    }
    world.reset_by_hand(0);
    world.assert_count(1);
}

#[test]
fn a_condition_that_passes_by_itself_counts_only_if_it_stopped_a_job_and_flaps_count_once() {
    let mut world = World::of_boards(1);
    for _ in 0..3 {
        world.find(&["LANE"]);
        world.wait(20);
        world.find(&["LANE"]);
        assert_eq!(world.states(), ["chip0 faulty"]);
        world.find(&[]);
        world.wait(HOUR);
    }
    for _ in 0..4 {
        world.find(&["TRAINING"]);
        world.find(&[]);
        world.wait(200);
    }
    world.assert_count(1);
}

#[test]
fn a_fault_of_several_boards_at_once_counts_against_none_and_takes_back_a_hasty_mark() {
    let mut world = World::of_boards(3);
    (0..2).for_each(|_| world.incident("STUCK"));
    for _ in 0..3 {
        (0..3).for_each(|bus| world.log_on("STUCK", bus));
        assert_eq!(world.offenders(), [""; 0]);
        (0..3).for_each(|bus| world.reset_by_hand(bus));
        world.wait(HOUR);
    }
    world.assert_count(2);
}

#[test]
fn the_board_that_takes_its_peers_down_is_the_only_offender() {
    let mut world = World::of_boards(3);
    for _ in 0..3 {
        (0..3).for_each(|bus| world.log_on("STUCK", bus));
        world.log_on("MEMORY", 1);
        world.reboot_with_boards(3);
        world.wait(HOUR);
    }
    assert_eq!(world.offenders(), ["chip1 REPEAT_OFFENDER"]);
}

#[test]
fn a_fault_beside_a_broken_switch_does_not_count() {
    let mut world = World::of_boards(1);
    world.log_on("SWITCH", 9);
    world.log("STUCK");
    world.reboot_with_boards(1);
    world.assert_count(0);
}

#[test]
fn the_record_follows_the_board_and_not_the_slot() {
    let board_in = |board: u8, bus: u8| readable(DeviceInfo { id: chip(board).id, ..chip(bus) });
    let mut world = World::of_boards(2);
    (0..2).for_each(|_| world.incident("STUCK"));
    world.list(vec![board_in(7, 0), board_in(1, 1)]);
    world.incident("STUCK");
    assert_eq!(world.offenders(), [""; 0]);

    world.list(vec![board_in(7, 0), board_in(0, 1)]);
    world.log_on("STUCK", 1);
    assert_eq!(world.offenders(), ["chip1 REPEAT_OFFENDER"]);
    world.list(vec![board_in(7, 0), board_in(1, 1)]);
    assert_eq!(world.states(), ["chip0 healthy", "chip1 healthy"]);
    world.list(vec![board_in(0, 0), board_in(1, 1)]);
    assert_eq!(world.offenders(), ["chip0 REPEAT_OFFENDER"]);
}

#[test]
fn what_was_counted_under_an_address_moves_to_the_board() {
    let mut world = World::new();
    world.list(vec![readable(slot(0))]);
    for _ in 0..2 {
        world.incident("STUCK");
        world.incident("CONTAINED");
    }
    world.read_boards(1);
    world.incident("CONTAINED");
    assert_eq!(world.states(), ["chip0 degraded"]);
    world.assert_count(2);
}

#[test]
fn a_board_that_drops_off_three_times_in_a_month_stays_out() {
    let mut world = World::of_boards(1);
    for name in ["FELL", "STUCK", "FELL", "FELL"] {
        assert_eq!(world.offenders(), [""; 0]);
        world.log(name);
        world.reboot_with_boards(1);
        world.wait(9 * DAY);
    }
    assert_eq!(world.offenders(), ["chip0 KEEPS_DROPPING"]);
}

#[test]
fn an_operator_changes_the_rule_or_switches_it_off() {
    let mut world = World::of_boards(1);
    world.grade("device:REPEAT_OFFENDER", "repeating = { times = 2, within = '1d', level = 'degrade' }");
    (0..2).for_each(|_| world.incident("STUCK"));
    assert_eq!(world.states(), ["chip0 degraded"]);
    for off in ["repeating = false", "ignore = true"] {
        world.grade("device:REPEAT_OFFENDER", off);
        (0..4).for_each(|_| world.incident("STUCK"));
        assert_eq!(world.states(), ["chip0 healthy"]);
    }
    let error = |text| toml::from_str::<GradeOverride>(text).unwrap_err().to_string();
    assert!(error("repeating = true").contains("or false"));
    assert!(error("repeating = { times = 2, level = 'retire' }").contains("missing field `within`"));
}

#[test]
fn the_state_stops_growing_however_many_boards_and_faults_come() {
    let mut world = World::new();
    let mut sizes = Vec::new();
    for board in 100..250 {
        world.list(vec![readable(DeviceInfo { id: chip(board).id, ..chip(0) })]);
        world.incident("STUCK");
        world.incident("CONTAINED");
        world.wait(2 * DAY);
        sizes.push(serde_json::to_string(world.node.state()).unwrap().len());
    }
    assert!(sizes[149] < sizes[49] * 11 / 10, "{sizes:?}");
}

#[test]
fn three_bursts_of_contained_errors_degrade_a_board_until_a_week_is_quiet() {
    let mut world = World::of_boards(1);
    for _ in 0..3 {
        assert_eq!(world.states(), ["chip0 healthy"]);
        world.wait(120);
        for age in [0, 0, 0, 100] {
            world.tell("log", Input::Occurred(World::occurrence("CONTAINED", 0, age)));
            world.tell("driver", Input::Occurred(World::occurrence("CONTAINED", 0, age)));
            world.wait(10);
        }
    }
    world.reboot_with_boards(1);
    world.wait(6 * DAY);
    assert_eq!(world.states(), ["chip0 degraded"]);
    world.wait(DAY);
    assert_eq!(world.states(), ["chip0 healthy"]);
}

#[test]
fn being_degraded_for_repeats_keeps_no_old_fault_of_the_same_incident_standing() {
    let mut world = World::of_boards(1);
    (0..3).for_each(|_| world.incident("CONTAINED"));
    world.tell("log", Input::Occurred(World::occurrence("CONTAINED/reset", 0, HOUR)));
    assert_eq!(world.states(), ["chip0 faulty"]);
    world.find(&[]);
    assert_eq!(world.states(), ["chip0 degraded"]);
}

#[test]
fn link_losses_too_short_to_be_faults_degrade_but_not_while_links_train() {
    let lose = |world: &mut World, name| {
        world.find(&[name]);
        world.wait(5);
        world.find(&[name]);
        world.find(&[]);
        world.wait(15);
    };
    let mut world = World::of_boards(1);
    world.reboot_with_boards(1);
    (0..8).for_each(|_| lose(&mut world, "LANE"));
    world.wait(HOUR);
    (0..8).for_each(|_| lose(&mut world, "LANE/training"));
    for _ in 0..5 {
        assert_eq!(world.states(), ["chip0 healthy"]);
        lose(&mut world, "LANE");
    }
    assert_eq!(world.states(), ["chip0 degraded"]);

    world.release("chip0");
    world.grade("t:LANE", "repeating = { times = 2, within = '1d', level = 'retire' }");
    (0..5).for_each(|_| lose(&mut world, "LANE"));
    assert_eq!(world.states(), ["chip0 healthy"]);
}

#[test]
fn a_steady_stream_of_lines_counts_once_a_minute() {
    let mut world = World::of_boards(1);
    for _ in 0..7 {
        assert_eq!(world.states(), ["chip0 healthy"]);
        world.log("CONTAINED");
        world.wait(20);
    }
    assert_eq!(world.states(), ["chip0 degraded"]);
}

#[test]
fn short_link_losses_count_unless_three_boards_have_them_together() {
    for (boards, state) in [(2, "chip0 degraded"), (3, "chip0 healthy")] {
        let mut world = World::of_boards(boards);
        for _ in 0..5 {
            world.blip(boards, "LANE");
            world.wait(HOUR);
        }
        assert_eq!(world.states()[0], state);
        assert!(world.states().iter().all(|it| it.ends_with(&state[5..])));
    }
}

#[test]
fn an_operators_rule_does_not_count_link_training() {
    let mut world = World::of_boards(1);
    world.grade("t:LANE", "repeating = { times = 2, within = '1d', level = 'degrade' }");
    for name in ["LANE/training", "LANE/training", "LANE", "LANE"] {
        assert_eq!(world.states(), ["chip0 healthy"]);
        world.blip(1, name);
        world.wait(HOUR);
    }
    assert_eq!(world.states(), ["chip0 degraded"]);
}

#[test]
fn a_release_after_a_reset_by_hand_is_a_repair_and_keeps_the_record() {
    let mut world = World::of_boards(1);
    for _ in 0..2 {
        // The second line shows that the first release came too early.
        for pause in [10, 60] {
            world.log("STUCK");
            world.release("chip0");
            world.wait(pause);
        }
        world.tell("driver", Input::Reinstated(chip(0).id));
    }
    world.assert_count(2);
}

#[test]
fn a_release_keeps_the_count_of_a_built_in_rule_that_degrades_until_that_rule_is_met() {
    let mut world = World::of_boards(1);
    for state in ["healthy", "healthy", "degraded", "healthy", "healthy", "degraded"] {
        world.incident("CONTAINED");
        assert_eq!(world.states(), [format!("chip0 {state}")]);
        if state == "degraded" {
            world.incident("CONTAINED");
        }
        world.release("chip0");
    }
}

#[test]
fn a_release_restarts_the_count_of_an_operators_rule_and_of_one_that_withdraws() {
    let mut world = World::of_boards(1);
    world.grade("t:CONTAINED", "repeating = { times = 2, within = '1d', level = 'degrade' }");
    for name in ["AGAIN", "CONTAINED", "AGAIN", "CONTAINED"] {
        world.log(name);
        assert_eq!(world.states(), ["chip0 healthy"]);
        world.release("chip0");
        world.wait(100);
    }
}

#[test]
fn a_peer_is_not_blamed_for_the_link_to_a_board_that_drops_off() {
    let orders: [&[(&str, u8)]; 4] = [
        &[("FELL", 0), ("BRIDGE", 1)],
        &[("BRIDGE", 1), ("FELL", 0)],
        &[("BRIDGE", 0), ("BRIDGE", 1), ("ASKS", 0), ("ASKS", 1), ("FELL", 0)],
        &[("FELL", 0), ("ASKS", 0), ("ASKS", 1), ("BRIDGE", 1)],
    ];
    for lines in orders {
        let mut world = World::of_boards(2);
        (0..3).for_each(|_| world.outage(2, lines));
        assert_eq!(world.states(), ["chip0 isolated", "chip1 healthy"], "{lines:?}");
    }
}

#[test]
fn a_fault_just_before_a_switchs_does_not_count_but_an_earlier_one_does() {
    let mut world = World::of_boards(1);
    world.incident("STUCK");
    world.log("STUCK");
    world.wait(61);
    world.outage(1, &[("SWITCH", 9)]);
    world.outage(1, &[("STUCK", 0), ("SWITCH", 9)]);
    world.assert_count(2);
}

#[test]
fn a_fault_that_the_same_two_boards_share_each_time_counts_against_both() {
    for (name, mark) in [("FELL", "KEEPS_DROPPING"), ("BRIDGE", "REPEAT_OFFENDER")] {
        let mut world = World::of_boards(3);
        for buses in [&[0, 1][..], &[1, 0], &[0, 2], &[1, 2], &[0, 1, 2], &[0], &[0, 1]] {
            assert_eq!(world.offenders(), [""; 0]);
            world.outage(3, &buses.iter().map(|&bus| (name, bus)).collect::<Vec<_>>());
        }
        let mut offenders = world.offenders();
        offenders.sort();
        assert_eq!(offenders, [format!("chip0 {mark}"), format!("chip1 {mark}")]);
    }
}

#[test]
fn leaving_the_bus_for_the_repair_of_a_standing_fault_is_no_drop() {
    for (pause, offenders) in [(61, &[][..]), (5, &["chip0 KEEPS_DROPPING"])] {
        let mut world = World::of_boards(4);
        for _ in 0..3 {
            world.log("STUCK");
            world.wait(pause);
            // The reset takes the card's other die along.
            world.outage(4, &[("FELL", 1), ("FELL", 0)]);
            world.wait(9 * DAY);
        }
        assert_eq!(world.offenders(), offenders);
    }
}

#[test]
fn what_a_job_may_cause_needs_its_reset_but_never_counts() {
    let mut world = World::of_boards(1);
    for _ in 0..3 {
        world.log("TIMEOUT");
        assert_eq!(world.states(), ["chip0 faulty"]);
        world.reset_by_hand(0);
        world.wait(HOUR);
    }
    world.assert_count(0);
}

#[test]
fn a_fault_of_both_boards_of_a_node_counts_against_neither() {
    let mut world = World::of_boards(2);
    for _ in 0..4 {
        world.outage(2, &[("STUCK", 0), ("STUCK", 1)]);
    }
    assert_eq!(world.states(), ["chip0 healthy", "chip1 healthy"]);
}
