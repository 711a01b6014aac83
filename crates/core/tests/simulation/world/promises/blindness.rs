//! Promise 5: missing data changes no verdict and causes no reset, and neither does a reset's own noise.

use chipmedic_core::{DeviceState, EndReason, Fault, Happening, Mark, Milestone, Persistence, Snapshot};

use super::{
    super::{
        chips::{self, Chips},
        hardware::Presence,
        kinds::Kind,
        sources::Source,
    },
    Issue, Observation, Scene, Verdict, grounds, milestone, views,
};

#[derive(Default)]
pub struct Blindness {
    /// Those that a reset has left down, as far as the driver says. That is cause for the next call.
    unbooted: Chips,
}

impl Blindness {
    pub fn check(&mut self, scene: &Scene, seen: Observation) -> Verdict {
        match seen {
            Observation::Happened(what @ Happening::Recovery { .. }) => {
                if let Some((Some(chip), Milestone::ResetFailed { cause, .. })) = milestone(what)
                    && cause.contains("did not boot")
                {
                    self.unbooted = self.unbooted | scene.setup.ring_of(chip);
                }
                Ok(())
            }
            Observation::Stored(events) => {
                for (chip, milestone) in events.iter().filter_map(|event| milestone(&event.what)) {
                    if let (Some(chip), Milestone::Fenced) = (chip, milestone) {
                        self.unbooted = self.unbooted - scene.setup.ring_of(chip);
                    }
                }
                Ok(())
            }
            Observation::Issued(issue, _) if self.unbooted.meets(issue.group) => Ok(()),
            Observation::Happened(Happening::Raised(fault)) => was_reported(scene, fault),
            Observation::Happened(Happening::Ended { fault, reason }) if *reason != EndReason::Released => {
                was_seen_gone(scene, fault)
            }
            Observation::Issued(issue, snapshot) => has_visible_cause(scene, issue, snapshot),
            Observation::Published(snapshot) if !scene.agent.told.sees(Source::Driver) => {
                let healthy = views(snapshot).find(|(_, view)| view.state == DeviceState::Healthy);
                ensure!(healthy.is_none(), "a chip is called healthy while the driver is blind");
                Ok(())
            }
            _ => Ok(()),
        }
    }
}

fn was_reported(scene: &Scene, fault: &Fault) -> Verdict {
    let (chip, told) = (chips::named(fault.device.as_ref().unwrap()), &scene.agent.told);
    let read = told.reading.map(|(picture, _)| picture[chip]);
    let (is_reported, is_passing) = match Kind::of(&fault.code) {
        None if Mark::of(&fault.code).is_some() => return Ok(()),
        Some(kind) if !kind.is_condition() => return Ok(()),
        Some(kind) => (read.is_some_and(|it| it.kinds.has(kind)), read.is_some_and(|it| it.is_passing)),
        None if fault.reports[0].source == *Source::Bus.name() => {
            (told.off_bus.has(chip), told.passing_off_bus.has(chip))
        }
        None => {
            (read.is_some_and(|it| it.presence != Presence::Listed), read.is_some_and(|it| it.is_passing))
        }
    };
    ensure!(is_reported, "{} was raised on npu{chip}, but no source said so", fault.code);
    ensure!(!is_passing, "a reset caused the false fault {} on npu{chip}", fault.code);
    Ok(())
}

fn was_seen_gone(scene: &Scene, fault: &Fault) -> Verdict {
    let is_condition = fault.reports.iter().any(|report| report.persistence == Persistence::Condition);
    let Some(kind) = Kind::of(&fault.code).filter(|_| is_condition) else { return Ok(()) };
    let chip = chips::named(fault.device.as_ref().unwrap());
    let read = scene.agent.told.reading.map(|(picture, _)| picture[chip]);
    let is_gone = read.is_some_and(|it| it.presence == Presence::Listed && !it.kinds.has(kind));
    ensure!(is_gone, "{} of npu{chip} has ended, but no reading showed it gone", fault.code);
    Ok(())
}

fn has_visible_cause(scene: &Scene, issue: Issue, snapshot: &Snapshot) -> Verdict {
    let told = &scene.agent.told;
    ensure!(told.sees(Source::Driver), "a reset of {:?} while the driver is blind", issue.group);
    let mut reports =
        views(snapshot).filter(|(chip, _)| issue.group.has(*chip)).flat_map(|(_, it)| grounds(it));
    let has_cause = reports.any(|report| {
        report.level.is_curable_by_reset() && (report.source != *Source::Log.name() || told.sees(Source::Log))
    });
    ensure!(has_cause, "a reset of {:?} for no fault that a seeing source reports", issue.group);
    Ok(())
}
