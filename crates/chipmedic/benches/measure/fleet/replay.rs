//! One node's part of the trace. The time between faults is compressed, but a fault lasts until it has been shown.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use super::{
    member::{DEVICES, Kind, Member},
    trace::{Effect, Fault},
};

/// For a fault to be shown, and for its node to be well again. The slowest, a driver that hangs, takes a minute.
const PATIENCE: Duration = Duration::from_secs(150);
/// For so long a job goes on after its fault, unless it is evicted.
const JOB_LASTS: Duration = Duration::from_secs(4);
/// And then the agent has so long for a reset, before a person mends the device.
const REPAIR_TIME: Duration = Duration::from_secs(6);
const LOOK_EVERY: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    Trace,
    /// It ends as it begins, so it may leave nothing to be seen.
    TraceWithoutLength,
    Storm,
}

pub struct Episode {
    pub origin: Origin,
    pub effect: Effect,
    pub description: String,
    pub device: usize,
    pub raised: Instant,
    pub shown: Option<Instant>,
    pub well_again: Option<Instant>,
}

#[derive(Clone, Copy)]
pub struct Calendar {
    pub start: Instant,
    pub day: Duration,
}

impl Calendar {
    fn wait_for(self, day: f64) {
        sleep(self.day.mul_f64(day).saturating_sub(self.start.elapsed()));
    }
}

fn wait_until(patience: Duration, is_so: impl Fn() -> bool) -> Option<Instant> {
    let start = Instant::now();
    while !is_so() {
        if start.elapsed() > patience {
            return None;
        }
        sleep(LOOK_EVERY);
    }
    Some(Instant::now())
}

pub fn play(member: &Member, fault: &Fault, calendar: Calendar) -> Episode {
    let device = fault.serial % DEVICES;
    let name = member.kind.device(device);
    let script = if member.kind == Kind::Npu { fault.on_npu(&name) } else { fault.on_gpu(&name) };
    let (effect, has_length) = (script.effect, fault.has_length());
    let is_visible = matches!(effect, Effect::Breaks | Effect::Impairs);
    let summary = || member.api.latest(member.name).unwrap().device(&name);
    let mend = || script.mend.iter().for_each(|command| _ = member.node.sim(command));

    calendar.wait_for(fault.start_day);
    if is_visible {
        member.start_job(device);
    }
    let (outages, raised) = (summary()["outages"].take(), Instant::now());
    member.node.sim(&script.raise);
    if !has_length {
        mend();
    }
    let is_shown = || match effect {
        Effect::Breaks => summary()["outages"] != outages && member.was_withdrawn(device, raised),
        _ => ["degraded", "unknown"].iter().any(|state| summary()["state"] == *state),
    };
    let shown =
        is_visible.then(|| wait_until(if has_length { PATIENCE } else { REPAIR_TIME }, is_shown)).flatten();
    if is_visible {
        wait_until(JOB_LASTS, || member.is_job_evicted());
        member.end_job(device);
        wait_until(REPAIR_TIME, || member.is_well());
    }
    calendar.wait_for(fault.end_day);
    mend();
    // The person releases it again if the agent had not yet seen the repair.
    let give_back = || {
        if effect == Effect::Breaks && !member.is_well() {
            member.agent.command(&["release", &name]);
        }
        wait_until(2 * REPAIR_TIME, || member.is_well()).is_some()
    };
    let well_again = wait_until(PATIENCE, give_back);
    let description = format!("{}: {}", member.name, script.raise);
    let origin = if has_length { Origin::Trace } else { Origin::TraceWithoutLength };
    Episode { origin, effect, description, device, raised, shown, well_again }
}
