//! The ladder under a live job: retry, restart, reset. Each rung that does not cure leads to the next.

use std::{collections::BTreeMap, ops::ControlFlow, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    outbox::Outbox,
    reset::{Reset, Trigger},
    shared::{IN_MAINTENANCE, Need, POLL_PAUSE, Pass, Survey},
};
use crate::{
    Code, DeviceId, DeviceOp, Devices, Group, Holder, Job, Level, Milestone, Notice, NoticeId, Progress,
    RankNotice, RecoveryId, SchedulingHold, Scope, Step, Tick, WaitingOn, Waits,
};

/// Added to the configured waits, for calls that fail or hang and for several groups in a row.
const DEADLINE_SLACK: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct JobRecovery {
    pub id: RecoveryId,
    pub holder: Holder,
    job: Job,
    culprit: DeviceId,
    began: Tick,
    first_step: Step,
    step: Step,
    stage: Stage,
    /// When the stage began, or the agent last started.
    since: Tick,
    /// The devices that the job is told of, each with the codes that it had then. It only grows.
    listed: BTreeMap<DeviceId, Vec<Code>>,
    was_reset: Devices,
    /// The job has had a notice, and so is waiting for the last.
    was_told: bool,
    /// Why the recovery must fail, if that was learnt between two passes.
    doom: Option<String>,
    #[serde(skip)]
    survey: Survey,
    #[serde(skip)]
    obstacle: Option<WaitingOn>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Stage {
    Draining,
    /// Waits for the fault to clear by itself.
    Healing,
    Resetting,
    Settling,
    /// `Recovered` is posted. Until it is delivered, a new fault takes it back.
    Concluding,
}

pub(super) enum JobEnd {
    Recovered,
    Failed(String),
}

type Flow = ControlFlow<JobEnd, WaitingOn>;

fn fail(cause: impl Into<String>) -> Flow {
    ControlFlow::Break(JobEnd::Failed(cause.into()))
}

/// The rung on which a job starts whose worst fault has this level, if there is one.
pub(super) fn first_step(worst: Level) -> Option<Step> {
    match worst {
        Level::Retry => Some(Step::Retry),
        Level::Restart => Some(Step::Restart),
        Level::Reset => Some(Step::Reset),
        _ => None,
    }
}

fn first_stage(step: Step) -> Stage {
    if step == Step::Retry { Stage::Healing } else { Stage::Draining }
}

fn deadline(waits: Waits) -> Duration {
    let Waits { retry, drain, self_healing, boot, settle, launcher, .. } = waits;
    [launcher, retry, drain, self_healing, drain, boot, boot, settle]
        .into_iter()
        .fold(DEADLINE_SLACK, Duration::saturating_add)
}

impl JobRecovery {
    /// None unless the holder is a job with a fault for the ladder.
    pub fn begin(pass: &mut Pass, holder: &Holder) -> Option<Self> {
        let (job, worst) = (holder.job.as_ref()?, pass.worst(&holder.devices)?);
        let step = first_step(worst)?;
        let (culprit, _) = pass.facts_of(&holder.devices).find(|(_, facts)| facts.worst() == Some(worst))?;
        pass.groups().find(|group| group.devices.contains(culprit))?;
        pass.out.has_changed = true;
        Some(Self {
            id: pass.last_id.increment(),
            holder: holder.clone(),
            job: job.clone(),
            culprit: culprit.clone(),
            began: pass.now,
            first_step: step,
            step,
            stage: first_stage(step),
            since: pass.now,
            listed: BTreeMap::new(),
            was_reset: Devices::new(),
            was_told: false,
            doom: None,
            survey: Survey::default(),
            obstacle: None,
        })
    }

    /// The job got no notice while the agent was down, so that time does not count against it.
    pub fn resume(&mut self, now: Tick) {
        self.since = now;
    }

    pub fn doom(&mut self, cause: &str) {
        self.doom.get_or_insert_with(|| cause.to_owned());
    }

    pub fn needs_network(&self) -> bool {
        self.job.needs_network
    }

    /// Whether the job has been told that these of its devices are about to be reset.
    pub fn has_yielded(&self, group: &Devices, outbox: &Outbox) -> bool {
        outbox.of(self.id).is_some_and(|posted| {
            let is_named = |id: &DeviceId| posted.notice.ranks.iter().any(|rank| rank.device == *id);
            posted.delivered.is_some()
                && posted.is_open()
                && posted.notice.step == Step::Reset
                && self.holder.devices.intersection(group).all(is_named)
        })
    }

    /// Returns how the recovery ended, if it did. The job's last notice has then been posted.
    pub fn step(&mut self, pass: &mut Pass, outbox: &mut Outbox, resets: &mut Vec<Reset>) -> Option<JobEnd> {
        match self.advance(pass, outbox, resets) {
            ControlFlow::Continue(on) => {
                pass.hold_back(self.listed.keys(), SchedulingHold::Tolerated);
                pass.wait(self.listed.keys(), &on);
                None
            }
            ControlFlow::Break(end) => {
                let holder = self.holder.name.clone();
                let milestone = match &end {
                    JobEnd::Recovered => Milestone::JobRecovered { holder, took: pass.now.since(self.began) },
                    JobEnd::Failed(cause) => {
                        if outbox.of(self.id).is_some() {
                            outbox.post(self.notice(pass, Progress::Failed));
                        }
                        Milestone::JobFailed { holder, cause: cause.clone() }
                    }
                };
                pass.note(&self.culprit, &self.devices(), milestone);
                Some(end)
            }
        }
    }

    fn devices(&self) -> Devices {
        self.listed.keys().cloned().collect()
    }

    fn enter(&mut self, pass: &mut Pass, step: Step, stage: Stage) -> Flow {
        (self.step, self.stage, self.since) = (step, stage, pass.now);
        (self.survey, self.obstacle) = Default::default();
        pass.out.has_changed = true;
        ControlFlow::Continue(WaitingOn::Turn)
    }

    fn advance(&mut self, pass: &mut Pass, outbox: &mut Outbox, resets: &mut Vec<Reset>) -> Flow {
        if self.stage == Stage::Concluding && self.is_concluded(pass, outbox) {
            return ControlFlow::Break(JobEnd::Recovered);
        }
        self.list_devices(pass);
        let worst = pass.worst(&self.holder.devices);
        if let Some(cause) = self.why_hopeless(pass, worst) {
            return fail(cause);
        }
        let wanted = worst.map(|level| first_step(level).unwrap_or(Step::Reset));
        if let Some(step) = wanted.filter(|step| *step > self.step) {
            return self.enter(pass, step, Stage::Draining);
        }
        match (self.stage, worst) {
            (Stage::Concluding, None) => return ControlFlow::Continue(WaitingOn::Notice),
            (Stage::Concluding, Some(_)) => return self.enter(pass, self.step, first_stage(self.step)),
            (Stage::Healing, None) => return self.conclude(pass, outbox),
            _ => {}
        }
        let told_at = self.tell(pass, outbox);
        self.was_told |= told_at.is_some();
        let waits = pass.waits();
        let Some(since) = told_at.map(|at| at.max(self.since)) else {
            if pass.has_passed(waits.drain.saturating_add(waits.launcher), self.since) {
                return fail("the job could not be told in time");
            }
            let on = if pass.observed.store_is_failing { WaitingOn::Store } else { WaitingOn::Notice };
            return ControlFlow::Continue(on);
        };
        if self.step == Step::Reset
            && let Some(neighbour) = self.neighbour(pass)
        {
            return fail(format!("a reset would take down {}", neighbour.name));
        }
        match self.stage {
            Stage::Draining => self.drain(pass, since),
            Stage::Healing => self.heal(pass, since),
            Stage::Resetting => self.reset(pass, since, outbox, resets),
            Stage::Settling if worst.is_some() => self.enter(pass, Step::Reset, Stage::Resetting),
            Stage::Settling if pass.has_passed(waits.settle, self.since) => self.conclude(pass, outbox),
            Stage::Settling | Stage::Concluding => {
                ControlFlow::Continue(WaitingOn::Settling { until: self.since.plus(waits.settle) })
            }
        }
    }

    fn conclude(&mut self, pass: &mut Pass, outbox: &mut Outbox) -> Flow {
        if outbox.of(self.id).is_some() {
            outbox.post(self.notice(pass, Progress::Recovered));
        }
        self.enter(pass, self.step, Stage::Concluding)
    }

    /// Whether `Recovered` can no longer be taken back, or nobody is left for whom it should be.
    fn is_concluded(&self, pass: &Pass, outbox: &Outbox) -> bool {
        let mut listings = pass.observed.allocators.listings();
        let is_left_waiting = self.was_told && self.doom.is_some();
        outbox.of(self.id).map_or(!is_left_waiting, |posted| posted.delivered.is_some())
            || (pass.knows_holders(&self.holder.devices) && listings.all(|other| other.id != self.holder.id))
    }

    fn why_hopeless(&self, pass: &Pass, worst: Option<Level>) -> Option<String> {
        let mut listings = pass.observed.allocators.listings();
        let is_same = |other: &Holder| {
            other.id == self.holder.id && other.devices == self.holder.devices && other.job.is_some()
        };
        let cause = if let Some(cause) = &self.doom {
            cause
        } else if pass.policy.scope != Scope::Jobs {
            "recovery with a live job has been switched off"
        } else if pass.observed.is_in_maintenance
            && (worst.is_some() || !matches!(self.stage, Stage::Settling | Stage::Concluding))
        {
            IN_MAINTENANCE
        } else if pass.knows_holders(&self.holder.devices) && !listings.any(is_same) {
            "it has ended or moved"
        } else if worst.is_some_and(|level| !level.is_curable_by_reset()) {
            "a device of its own needs more than a reset"
        } else if pass.has_passed(deadline(pass.waits()), self.began) {
            "the recovery has taken too long"
        } else {
            return None;
        };
        Some(cause.to_owned())
    }

    fn faulty_groups<'a>(&self, pass: &Pass<'a>) -> Vec<&'a Group> {
        let is_faulty = |id: &DeviceId| pass.facts.get(id).is_some_and(|facts| facts.worst().is_some());
        let groups = pass.groups();
        groups.filter(|group| group.devices.intersection(&self.holder.devices).any(is_faulty)).collect()
    }

    fn list_devices(&mut self, pass: &mut Pass) {
        let groups = self.faulty_groups(pass);
        for id in &self.holder.devices {
            let is_concerned = self.job.is_one_unit || groups.iter().any(|group| group.devices.contains(id));
            if is_concerned && !self.listed.contains_key(id) {
                self.listed.insert(id.clone(), pass.codes(id));
                pass.out.has_changed = true;
            }
        }
    }

    fn notice(&self, pass: &Pass, progress: Progress) -> Notice {
        let ranks = self.listed.iter().map(|(id, first_codes)| RankNotice {
            device: id.clone(),
            rank: self.job.ranks.get(id).copied().unwrap_or_default(),
            codes: if progress == Progress::Recovered { first_codes.clone() } else { pass.codes(id) },
        });
        Notice {
            id: NoticeId::default(),
            recovery: self.id,
            holder: self.holder.id.clone(),
            job: self.job.name.clone(),
            progress,
            step: self.step,
            first_step: self.first_step,
            ranks: ranks.collect(),
            opens: false,
        }
    }

    /// Keeps the job's notice up to date, and returns when it was delivered.
    fn tell(&mut self, pass: &mut Pass, outbox: &mut Outbox) -> Option<Tick> {
        let told = outbox.of(self.id);
        match told {
            Some(it)
                if it.is_open()
                    && (it.notice.step, it.notice.ranks.len()) == (self.step, self.listed.len()) =>
            {
                return it.delivered;
            }
            None if !outbox.is_free(&self.job.name) || pass.observed.store_is_failing => return None,
            _ => {}
        }
        let milestone = Milestone::JobAsked { holder: self.holder.name.clone(), step: self.step };
        pass.note(&self.culprit, &self.devices(), milestone);
        outbox.post(self.notice(pass, Progress::Unrecovered));
        (self.since, self.survey) = (pass.now, Survey::default());
        None
    }

    /// Someone else who holds a device of a group that must be reset.
    fn neighbour<'a>(&self, pass: &Pass<'a>) -> Option<&'a Holder> {
        let groups = self.faulty_groups(pass);
        let shares = |other: &Holder| groups.iter().any(|group| !group.devices.is_disjoint(&other.devices));
        pass.observed.allocators.listings().find(|other| other.id != self.holder.id && shares(other))
    }

    fn drain(&mut self, pass: &mut Pass, since: Tick) -> Flow {
        if let Some(answers) = self.survey.poll(pass, None, &self.devices(), POLL_PAUSE, DeviceOp::Survey) {
            self.obstacle = answers.iter().find_map(|(part, outcome)| pass.obstacle(part, outcome));
            match self.obstacle {
                None if self.step == Step::Reset => return self.enter(pass, self.step, Stage::Resetting),
                None => return self.enter(pass, self.step, Stage::Healing),
                Some(WaitingOn::Processes { .. }) if pass.has_passed(pass.waits().drain, since) => {
                    return fail("its processes did not leave in time");
                }
                Some(_) if pass.has_passed(pass.waits().drain, since) => {
                    return fail("the driver does not say whether its processes have left");
                }
                Some(_) => {}
            }
        }
        ControlFlow::Continue(self.obstacle.clone().unwrap_or(WaitingOn::Turn))
    }

    fn heal(&mut self, pass: &mut Pass, since: Tick) -> Flow {
        let waits = pass.waits();
        let until = since.plus(if self.step == Step::Retry { waits.retry } else { waits.self_healing });
        match (pass.need(&self.holder.devices), self.step) {
            _ if pass.now < until => ControlFlow::Continue(WaitingOn::Clearing { until }),
            (Need::Sure, Step::Retry) => self.enter(pass, Step::Restart, Stage::Draining),
            (Need::Sure, _) => self.enter(pass, Step::Reset, Stage::Resetting),
            _ if pass.has_passed(waits.drain, until) => fail("no source confirms or clears its fault"),
            _ => ControlFlow::Continue(WaitingOn::Data),
        }
    }

    /// Resets the job's faulty groups one at a time, and each only once.
    fn reset(&mut self, pass: &mut Pass, since: Tick, outbox: &mut Outbox, resets: &mut Vec<Reset>) -> Flow {
        if let Some(reset) = resets.iter().find(|reset| reset.job == Some(self.id)) {
            if reset.has_taken_effect() && !reset.group.is_subset(&self.was_reset) {
                self.was_reset.extend(reset.group.iter().cloned());
                pass.out.has_changed = true;
            }
            return match reset.trouble_for_job(pass, since) {
                Some(cause) => fail(cause),
                None => ControlFlow::Continue(WaitingOn::Turn),
            };
        }
        if pass.worst(&self.holder.devices).is_none() {
            if self.was_reset.is_empty() {
                return self.conclude(pass, outbox);
            }
            return self.enter(pass, Step::Reset, Stage::Settling);
        }
        match self.faulty_groups(pass).first() {
            None if !pass.knows_groups(&pass.in_need(&self.holder.devices)) => {}
            None => return fail("a device of its own cannot be reset"),
            Some(group) if !group.devices.is_disjoint(&self.was_reset) => {
                return fail("a fault stands after the reset");
            }
            Some(_) if pass.is_rebooting => return fail("the node is to reboot"),
            Some(group) if resets.iter().any(|other| !other.group.is_disjoint(&group.devices)) => {}
            Some(group) => resets.extend(Reset::begin(pass, group, Trigger::Job(self.id))),
        }
        ControlFlow::Continue(WaitingOn::Turn)
    }
}
