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

mod allocators;
mod blindness;
mod brake;
mod budget;
mod causes;
mod durability;
mod evictions;
mod evidence;
mod grace;
mod idle_resets;
mod in_the_way;
mod incidents;
mod ladder;
mod maintenance;
mod offenders;
mod one_actor;
mod own_marks;
mod pauses;
mod reasons;
mod reboots;
mod rungs;
mod test_debts;
mod test_results;
mod test_runs;
mod withdrawal;

use chipmedic_core::{
    BrakeReply, BrakeRequest, DeviceView, Event, EventDetail, MaintenanceOrder, Milestone, Outcome, Permit,
    Report, Snapshot, TaskId, TestId, TestOrder, TestRun, Work,
};

use super::{
    agent::{Agent, Command},
    chips::{self, Chip, Chips},
    cluster::Cluster,
    context::Time,
    device_ops::Call,
    fleet::Fleet,
    hardware::{DriverView, Hardware},
    setup::Setup,
    sources::Source,
};

/// The core's own limit, and one tick.
const RULING_HOLDS: Time = 21_000;

pub struct Scene<'a> {
    pub now: Time,
    pub booted_at: Time,
    pub setup: &'a Setup,
    pub hardware: &'a Hardware,
    pub cluster: &'a Cluster,
    pub fleet: &'a Fleet,
    pub agent: &'a Agent,
}

impl Scene<'_> {
    /// Whether the brake's last word is fresh, and grants the permit.
    fn has_heard(&self, permit: Permit) -> bool {
        let fresh = self.agent.told.ruling.as_ref().filter(|(_, at)| self.now - at <= RULING_HOLDS);
        fresh.is_some_and(|(ruling, _)| match ruling.brake_reply {
            BrakeReply::Stopped(_) => false,
            _ if permit == Permit::IdleReset => true,
            BrakeReply::NoSlot(_) => false,
            BrakeReply::Slot => ruling.slots_returned == self.fleet.slots_returned,
        })
    }

    /// And was said to this very request.
    fn is_cleared(&self, brake_request: Option<BrakeRequest>, permit: Permit) -> bool {
        let answered = self.agent.told.ruling.as_ref().map(|(ruling, _)| ruling.brake_request);
        self.has_heard(permit)
            && brake_request.is_some_and(|brake_request| {
                brake_request.permit >= permit && Some(brake_request.id) == answered
            })
    }
}

/// A checker's notes on what the core did, which a crash takes back to the last write as it does the core.
#[derive(Default)]
struct Kept<T> {
    now: T,
    stored: T,
}

impl<T: Clone> Kept<T> {
    fn follow(&mut self, seen: Observation) {
        match seen {
            Observation::Stored(_) => self.stored.clone_from(&self.now),
            Observation::Started(..) => self.now.clone_from(&self.stored),
            _ => {}
        }
    }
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
    Reading(Source, &'a DriverView),
    /// The core is about to get it.
    Answered(TaskId, &'a Outcome),
    /// The core is about to get it.
    Releasing(Chip),
    Commanded(Command, Chip),
    TestOrdered(TestId, Chips, TestOrder),
    TestIssued(TaskId, &'a TestRun),
    /// The core has taken it, and its events follow.
    Ordered(&'a MaintenanceOrder),
    Asked(&'a Work),
    Happened(&'a EventDetail),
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
    offenders: offenders::Offenders,
    incidents: incidents::Incidents,
    causes: causes::Causes,
    evictions: evictions::Evictions,
    grace: grace::Grace,
    brake: brake::Brake,
    reboots: reboots::Reboots,
    rungs: rungs::Rungs,
    evidence: evidence::Evidence,
    in_the_way: in_the_way::InTheWay,
    maintenance: maintenance::Maintenance,
    test_debts: test_debts::TestDebts,
    test_runs: test_runs::TestRuns,
    test_results: test_results::TestResults,
}

fn keep(promise: &str, verdict: Verdict) {
    if let Err(breach) = verdict {
        panic!("promise {promise}: {breach}");
    }
}

impl Promises {
    /// A reboot that was asked for has come, whether or not the agent is there or still wants it.
    pub fn check_landing(setup: &Setup, cluster: &Cluster) {
        keep("of reboots", reboots::is_drained(setup.is_fenced(), cluster));
    }

    pub fn is_in_maintenance(&self) -> bool {
        self.maintenance.is_on()
    }

    pub fn check(&mut self, scene: &Scene, seen: Observation) {
        keep("8 (maintenance)", self.maintenance.check(scene, seen));
        let is_paused = self.maintenance.is_or_was_just_on(scene.now);
        keep("of owed tests", self.test_debts.check(scene, seen));
        let may_owe = self.test_debts.may_owe();
        keep("1 (no test under work)", self.test_runs.check(scene, may_owe, seen));
        keep("9 (only a failure takes out)", self.test_results.check(scene, self.maintenance.is_on(), seen));
        keep("1 (every allocator confirms)", allocators::check(scene, seen));
        keep("1 (no reset under a running process)", idle_resets::check(scene, seen));
        keep(
            "2 (no new work on a withdrawn device)",
            self.withdrawal.check(scene, &self.maintenance, may_owe, seen),
        );
        keep("3 (every recovery ends)", self.ladder.check(scene, seen));
        keep("3 (attempts are budgeted)", self.budget.check(scene, seen));
        keep("3 (a wait names its reason)", reasons::check(scene, seen));
        keep("3 (the lightest cure comes first)", self.rungs.check(scene, seen));
        keep("4 (a kill loses nothing)", self.durability.check(scene, seen));
        keep("5 (blind is neither healthy nor faulty)", self.blindness.check(scene, &self.causes, seen));
        keep("5 (time is no evidence)", self.evidence.check(scene, is_paused, seen));
        keep("6 (one actor)", one_actor::check(scene, seen));
        keep("7 (we undo only our own marks)", self.own_marks.check(scene, seen));
        keep("8 (in nobody's way)", self.in_the_way.check(scene, seen));
        keep("of repeat offenders", self.offenders.check(scene, seen));
        keep("of incidents", self.incidents.check(scene, seen));
        self.causes.note(scene, seen);
        keep("of evictions", self.evictions.check(scene, &self.causes, seen));
        keep("of eviction policies", self.grace.check(scene, &self.causes, seen));
        keep("of the brake", self.brake.check(scene, self.evictions.emptied(), may_owe, seen));
        keep("of reboots", self.reboots.check(scene, &self.causes, seen));
        keep("of pauses", pauses::check(scene, seen));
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
fn milestone(what: &EventDetail) -> Option<(Option<Chip>, &Milestone)> {
    match what {
        EventDetail::Recovery { device, milestone, .. } => {
            Some((device.as_ref().map(chips::named), milestone))
        }
        _ => None,
    }
}
