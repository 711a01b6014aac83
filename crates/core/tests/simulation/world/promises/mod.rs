//! One checker for each promise. They judge by the world's truth and by what the core was told.

/// Breaks the promise unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($message)+));
        }
    };
}

mod blindness;
mod budget;
mod durability;
mod idle_resets;
mod ladder;
mod one_actor;
mod own_marks;
mod reasons;
mod withdrawal;

use chipmedic_core::{DeviceView, Event, Happening, Milestone, Report, Snapshot};

use super::{
    agent::{Agent, Command},
    chips::{self, Chip, Chips},
    cluster::Cluster,
    context::Time,
    errands::Call,
    hardware::{Hardware, Picture},
    setup::Setup,
};

pub struct Scene<'a> {
    pub now: Time,
    pub booted_at: Time,
    pub setup: &'a Setup,
    pub hardware: &'a Hardware,
    pub cluster: &'a Cluster,
    pub agent: &'a Agent,
}

/// A reset that the core has decided on.
#[derive(Clone, Copy, Debug)]
pub struct Issue {
    pub culprit: Chip,
    pub group: Chips,
    pub is_hand_over: bool,
}

#[derive(Clone, Copy)]
pub enum Observation<'a> {
    /// With the first snapshot, and the events of the start.
    Started(&'a Snapshot, &'a [Event]),
    /// The core is about to get it.
    Reading(&'a Picture),
    Commanded(Command, Chip),
    Happened(&'a Happening),
    Issued(Issue, &'a Snapshot),
    Stored(&'a [Event]),
    Published(&'a Snapshot),
    Called(Call),
}

type Verdict = Result<(), String>;

#[derive(Default)]
pub struct Promises {
    withdrawal: withdrawal::Withdrawal,
    ladder: ladder::Ladder,
    budget: budget::Budget,
    durability: durability::Durability,
    blindness: blindness::Blindness,
    own_marks: own_marks::OwnMarks,
}

impl Promises {
    pub fn check(&mut self, scene: &Scene, seen: Observation) {
        let keep = |promise: &str, verdict: Verdict| {
            if let Err(breach) = verdict {
                panic!("promise {promise}: {breach}");
            }
        };
        keep("1 (no reset under a running process)", idle_resets::check(scene, seen));
        keep("2 (no new work on a withdrawn device)", self.withdrawal.check(scene, seen));
        keep("3 (every recovery ends)", self.ladder.check(scene, seen));
        keep("3 (attempts are budgeted)", self.budget.check(scene, seen));
        keep("3 (a wait names its reason)", reasons::check(scene, seen));
        keep("4 (a kill loses nothing)", self.durability.check(scene, seen));
        keep("5 (blind is neither healthy nor faulty)", self.blindness.check(scene, seen));
        keep("6 (one actor)", one_actor::check(scene, seen));
        keep("7 (we undo only our own marks)", self.own_marks.check(scene, seen));
    }
}

fn views(snapshot: &Snapshot) -> impl Iterator<Item = (Chip, &DeviceView)> {
    snapshot.devices.iter().map(|view| (chips::named(&view.device), view))
}

/// The reports that withdraw it.
fn grounds(view: &DeviceView) -> impl Iterator<Item = &Report> {
    let reports = view.faults.iter().flat_map(|fault| &fault.reports);
    reports.filter(|report| report.aspect.can_withdraw() && report.level.effects().withdrawn)
}

/// With the chip that it is mainly about.
fn milestone(what: &Happening) -> Option<(Option<Chip>, &Milestone)> {
    match what {
        Happening::Recovery { device, milestone, .. } => Some((device.as_ref().map(chips::named), milestone)),
        _ => None,
    }
}
