//! Maintenance at each stage of a repair.

use std::time::Duration;

use chipmedic_core::{Announcement, DeviceState, MaintenanceOrder};

use super::*;

impl World {
    fn maintain(&mut self, order: MaintenanceOrder) {
        self.agent.as_mut().unwrap().inbox.push(Message::Maintain(order));
        self.step();
    }

    fn pause(&mut self) {
        self.maintain(MaintenanceOrder::Begin { length: Duration::from_hours(2), reason: String::new() });
    }

    fn announce(&mut self, reason: Option<&str>) {
        let work = reason.map(|it| Announcement { by: "a program".to_owned(), reason: it.to_owned() });
        self.maintain(MaintenanceOrder::Announce(work));
    }

    fn paused_by(&self) -> Option<&str> {
        self.agent.as_ref().unwrap().published.maintenance.as_ref().map(|it| it.by.as_str())
    }
}

#[test]
fn an_announcement_that_sticks_is_believed_for_an_hour_even_across_restarts() {
    let mut world = World::running(Setup::of_gpus());
    world.announce(Some("upgrade"));
    world.fault(0, Kind::Reset, Cure::Reset);
    for expected in [Some("a program"), None, None] {
        world.crash();
        world.run_for(1900);
        world.announce(Some("upgrade"));
        assert_eq!((world.paused_by(), world.resets(0) == 0), (expected, expected.is_some()));
    }
    world.announce(None);
    world.announce(Some("upgrade"));
    assert_eq!(world.paused_by(), Some("a program"));
}

#[test]
fn the_end_of_announced_work_does_not_end_a_persons_pause() {
    let mut world = World::running(Setup::of_gpus());
    world.pause();
    world.announce(Some("upgrade"));
    world.announce(None);
    assert_eq!(world.paused_by(), Some("person"));
}

#[test]
fn a_reset_that_has_been_called_is_judged_only_once_the_driver_is_back() {
    let mut world = World::running(gpus_in_pairs());
    world.fault(0, Kind::Reset, Cure::Reset);
    world.run_to("resetting in-band");
    world.pause();
    world.hardware.driver_blind_until = world.in_seconds(1200);
    world.run_for(600);
    assert_eq!([0, 1, 2].map(|chip| world.waits_on(chip)), [Some("pause"), Some("pause"), None]);
    world.maintain(MaintenanceOrder::End);
    world.run_to("returned");
    assert_eq!((world.resets(0), world.view(0).state), (1, DeviceState::Healthy));
}

#[test]
fn an_eviction_is_called_off_and_the_slot_and_the_sound_neighbour_are_given_back() {
    let mut world = World::running(gpus_in_pairs());
    world.cx.rates.set(Hazard::PodIsProtected, ALWAYS);
    world.cluster.start_pod(&mut world.cx, Chips::one(0), None);
    world.fault(0, Kind::Reset, Cure::Reset);
    world.run_to("evicting");
    world.pause();
    world.run_for(10);
    assert_eq!((world.times("called off"), world.fleet.holds_slot), (1, false));
    assert_eq!([0, 1].map(|chip| world.view(chip).is_schedulable()), [false, true]);
}

#[test]
fn a_request_for_a_reboot_is_taken_back_and_made_again_afterwards() {
    let mut world = World::running(Setup::of_gpus());
    world.cx.rates.set(Hazard::HandOverIgnored, ALWAYS);
    world.fault(0, Kind::Reboot, Cure::Reboot);
    world.run_to("hand-over ignored");
    world.pause();
    assert!(world.cluster.is_cordoned && world.wanted().reboot.is_some_and(|it| !it.is_asked));
    world.run_till(|world| !world.cluster.is_cordoned);
    world.maintain(MaintenanceOrder::End);
    world.run_to("rebooting");
}

#[test]
fn a_job_that_waits_for_its_repair_is_told_that_none_comes() {
    let mut world = World::with_job_on(FIRST_RING);
    world.fault(0, Kind::Restart, Cure::Reset);
    world.run_till(|world| world.record().is_some());
    world.pause();
    world.run_till(|world| world.record() == Some((Progress::Failed, FIRST_RING)));
    assert_eq!(world.resets(0), 0);
}
