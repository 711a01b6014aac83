//! The ladder under a live job: retry, restart, reset. Each rung that does not cure leads to the next.

use std::{collections::BTreeMap, ops::ControlFlow, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    Care, Ids, POLL_PAUSE,
    facts::Need,
    notice::Outbox,
    reset::{Occasion, Reset},
    turn::{Inquiry, Turn},
};
use crate::{
    Code, DeviceId, Devices, Group, Holder, Job, Level, Milestone, Notice, NoticeId, Progress, RankNotice,
    RecoveryId, Scope, Step, Tick, WaitingOn, Waits,
};

/// Beyond the configured waits: for calls that fail or hang, and for several groups in turn.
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
    /// Why it must fail, if that was learnt between two passes.
    doom: Option<String>,
    #[serde(skip)]
    survey: Inquiry,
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

pub(super) enum End {
    Recovered,
    Failed(String),
}

type Flow = ControlFlow<End, WaitingOn>;

fn fail(cause: impl Into<String>) -> Flow {
    ControlFlow::Break(End::Failed(cause.into()))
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
    pub fn begin(turn: &mut Turn, holder: &Holder, ids: &mut Ids) -> Option<Self> {
        let (job, worst) = (holder.job.as_ref()?, turn.worst(&holder.devices)?);
        let step = first_step(worst)?;
        let (culprit, _) = turn.facts_of(&holder.devices).find(|(_, facts)| facts.worst() == Some(worst))?;
        turn.groups().iter().find(|group| group.devices.contains(culprit))?;
        turn.out.has_moved = true;
        Some(Self {
            id: ids.next(),
            holder: holder.clone(),
            job: job.clone(),
            culprit: culprit.clone(),
            began: turn.now,
            first_step: step,
            step,
            stage: first_stage(step),
            since: turn.now,
            listed: BTreeMap::new(),
            was_reset: Devices::new(),
            was_told: false,
            doom: None,
            survey: Inquiry::default(),
            obstacle: None,
        })
    }

    /// The job could hear nothing while the agent was away, so that time does not count against it.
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

    /// Returns its end, if it has ended. The job's last notice has then been posted.
    pub fn step(
        &mut self,
        turn: &mut Turn,
        outbox: &mut Outbox,
        resets: &mut Vec<Reset>,
        ids: &mut Ids,
    ) -> Option<End> {
        match self.advance(turn, outbox, resets, ids) {
            ControlFlow::Continue(on) => {
                turn.care_for(self.listed.keys(), Care::Tolerated);
                turn.wait(self.listed.keys(), &on);
                None
            }
            ControlFlow::Break(end) => {
                let holder = self.holder.name.clone();
                let milestone = match &end {
                    End::Recovered => Milestone::JobRecovered { holder, took: turn.now.since(self.began) },
                    End::Failed(cause) => {
                        if outbox.of(self.id).is_some() {
                            outbox.post(self.notice(turn, Progress::Failed));
                        }
                        Milestone::JobFailed { holder, cause: cause.clone() }
                    }
                };
                turn.note(&self.culprit, &self.devices(), milestone);
                Some(end)
            }
        }
    }

    fn devices(&self) -> Devices {
        self.listed.keys().cloned().collect()
    }

    fn enter(&mut self, turn: &mut Turn, step: Step, stage: Stage) -> Flow {
        (self.step, self.stage, self.since) = (step, stage, turn.now);
        (self.survey, self.obstacle) = Default::default();
        turn.out.has_moved = true;
        ControlFlow::Continue(WaitingOn::Turn)
    }

    fn advance(
        &mut self,
        turn: &mut Turn,
        outbox: &mut Outbox,
        resets: &mut Vec<Reset>,
        ids: &mut Ids,
    ) -> Flow {
        if self.stage == Stage::Concluding && self.is_concluded(turn, outbox) {
            return ControlFlow::Break(End::Recovered);
        }
        self.list(turn);
        let worst = turn.worst(&self.holder.devices);
        if let Some(cause) = self.hopeless(turn, worst) {
            return fail(cause);
        }
        let wanted = worst.map(|level| first_step(level).unwrap_or(Step::Reset));
        if let Some(step) = wanted.filter(|step| *step > self.step) {
            return self.enter(turn, step, Stage::Draining);
        }
        match (self.stage, worst) {
            (Stage::Concluding, None) => return ControlFlow::Continue(WaitingOn::Notice),
            (Stage::Concluding, Some(_)) => return self.enter(turn, self.step, first_stage(self.step)),
            (Stage::Healing, None) => return self.conclude(turn, outbox),
            _ => {}
        }
        let told_at = self.tell(turn, outbox);
        self.was_told |= told_at.is_some();
        let waits = turn.waits();
        let Some(since) = told_at.map(|at| at.max(self.since)) else {
            if turn.has_passed(waits.drain.saturating_add(waits.launcher), self.since) {
                return fail("the job could not be told in time");
            }
            let on = if turn.around.store_is_failing { WaitingOn::Store } else { WaitingOn::Notice };
            return ControlFlow::Continue(on);
        };
        if self.step == Step::Reset
            && let Some(neighbour) = self.neighbour(turn)
        {
            return fail(format!("a reset would take down {}", neighbour.name));
        }
        match self.stage {
            Stage::Draining => self.drain(turn, since),
            Stage::Healing => self.heal(turn, since),
            Stage::Resetting => self.reset(turn, since, outbox, resets, ids),
            Stage::Settling if worst.is_some() => self.enter(turn, Step::Reset, Stage::Resetting),
            Stage::Settling if turn.has_passed(waits.settle, self.since) => self.conclude(turn, outbox),
            Stage::Settling | Stage::Concluding => {
                ControlFlow::Continue(WaitingOn::Settling { until: self.since.plus(waits.settle) })
            }
        }
    }

    fn conclude(&mut self, turn: &mut Turn, outbox: &mut Outbox) -> Flow {
        if outbox.of(self.id).is_some() {
            outbox.post(self.notice(turn, Progress::Recovered));
        }
        self.enter(turn, self.step, Stage::Concluding)
    }

    /// Whether `Recovered` can no longer be taken back, or nobody is left for whom it should be.
    fn is_concluded(&self, turn: &Turn, outbox: &Outbox) -> bool {
        let holdings = &turn.around.holdings;
        let is_left_waiting = self.was_told && self.doom.is_some();
        outbox.of(self.id).map_or(!is_left_waiting, |posted| posted.delivered.is_some())
            || (holdings.is_complete && holdings.holders.iter().all(|other| other.id != self.holder.id))
    }

    fn hopeless(&self, turn: &Turn, worst: Option<Level>) -> Option<String> {
        let holdings = &turn.around.holdings;
        let is_same = |other: &Holder| {
            other.id == self.holder.id && other.devices == self.holder.devices && other.job.is_some()
        };
        let cause = if let Some(cause) = &self.doom {
            cause
        } else if turn.policy.scope != Scope::Jobs {
            "recovery with a live job has been switched off"
        } else if holdings.is_complete && !holdings.holders.iter().any(is_same) {
            "it has ended or moved"
        } else if worst.is_some_and(|level| !level.is_curable_by_reset()) {
            "a device of its own needs more than a reset"
        } else if turn.has_passed(deadline(turn.waits()), self.began) {
            "the recovery has taken too long"
        } else {
            return None;
        };
        Some(cause.to_owned())
    }

    fn faulty_groups<'a>(&self, turn: &Turn<'a>) -> Vec<&'a Group> {
        let is_faulty = |id: &DeviceId| turn.facts.get(id).is_some_and(|facts| facts.worst().is_some());
        let groups = turn.groups().iter();
        groups.filter(|group| group.devices.intersection(&self.holder.devices).any(is_faulty)).collect()
    }

    fn list(&mut self, turn: &mut Turn) {
        let groups = self.faulty_groups(turn);
        for id in &self.holder.devices {
            let is_concerned = self.job.is_one_unit || groups.iter().any(|group| group.devices.contains(id));
            if is_concerned && !self.listed.contains_key(id) {
                self.listed.insert(id.clone(), turn.codes(id));
                turn.out.has_moved = true;
            }
        }
    }

    fn notice(&self, turn: &Turn, progress: Progress) -> Notice {
        let ranks = self.listed.iter().map(|(id, first_codes)| RankNotice {
            device: id.clone(),
            rank: self.job.ranks.get(id).copied().unwrap_or_default(),
            codes: if progress == Progress::Recovered { first_codes.clone() } else { turn.codes(id) },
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
    fn tell(&mut self, turn: &mut Turn, outbox: &mut Outbox) -> Option<Tick> {
        let told = outbox.of(self.id);
        match told {
            Some(it)
                if it.is_open()
                    && (it.notice.step, it.notice.ranks.len()) == (self.step, self.listed.len()) =>
            {
                return it.delivered;
            }
            None if !outbox.is_free(&self.job.name) || turn.around.store_is_failing => return None,
            _ => {}
        }
        let milestone = Milestone::JobAsked { holder: self.holder.name.clone(), step: self.step };
        turn.note(&self.culprit, &self.devices(), milestone);
        outbox.post(self.notice(turn, Progress::Unrecovered));
        (self.since, self.survey) = (turn.now, Inquiry::default());
        None
    }

    /// Someone else who holds a device of a group that must be reset.
    fn neighbour<'a>(&self, turn: &Turn<'a>) -> Option<&'a Holder> {
        let groups = self.faulty_groups(turn);
        let shares = |other: &Holder| groups.iter().any(|group| !group.devices.is_disjoint(&other.devices));
        turn.around.holdings.holders.iter().find(|other| other.id != self.holder.id && shares(other))
    }

    fn drain(&mut self, turn: &mut Turn, since: Tick) -> Flow {
        let devices = self.devices();
        if let Some(survey) = self.survey.survey(turn, &devices, POLL_PAUSE) {
            self.obstacle = turn.obstacle(&devices, &survey);
            match self.obstacle {
                None if self.step == Step::Reset => return self.enter(turn, self.step, Stage::Resetting),
                None => return self.enter(turn, self.step, Stage::Healing),
                Some(WaitingOn::Processes { .. }) if turn.has_passed(turn.waits().drain, since) => {
                    return fail("its processes did not leave in time");
                }
                Some(_) if turn.has_passed(turn.waits().drain, since) => {
                    return fail("the driver does not say whether its processes have left");
                }
                Some(_) => {}
            }
        }
        ControlFlow::Continue(self.obstacle.clone().unwrap_or(WaitingOn::Turn))
    }

    fn heal(&mut self, turn: &mut Turn, since: Tick) -> Flow {
        let waits = turn.waits();
        let until = since.plus(if self.step == Step::Retry { waits.retry } else { waits.self_healing });
        match (turn.need(&self.holder.devices), self.step) {
            _ if turn.now < until => ControlFlow::Continue(WaitingOn::Clearing { until }),
            (Need::Sure, Step::Retry) => self.enter(turn, Step::Restart, Stage::Draining),
            (Need::Sure, _) => self.enter(turn, Step::Reset, Stage::Resetting),
            _ if turn.has_passed(waits.drain, until) => fail("no source confirms or clears its fault"),
            _ => ControlFlow::Continue(WaitingOn::Data),
        }
    }

    /// One group at a time, and each only once.
    fn reset(
        &mut self,
        turn: &mut Turn,
        since: Tick,
        outbox: &mut Outbox,
        resets: &mut Vec<Reset>,
        ids: &mut Ids,
    ) -> Flow {
        if let Some(reset) = resets.iter().find(|reset| reset.job == Some(self.id)) {
            if reset.has_taken_effect() && !reset.group.is_subset(&self.was_reset) {
                self.was_reset.extend(reset.group.iter().cloned());
                turn.out.has_moved = true;
            }
            return match reset.trouble_for_job(turn, since) {
                Some(cause) => fail(cause),
                None => ControlFlow::Continue(WaitingOn::Turn),
            };
        }
        if turn.worst(&self.holder.devices).is_none() {
            if self.was_reset.is_empty() {
                return self.conclude(turn, outbox);
            }
            return self.enter(turn, Step::Reset, Stage::Settling);
        }
        match self.faulty_groups(turn).first() {
            None if turn.around.groups.is_none() => {}
            None => return fail("a device of its own cannot be reset"),
            Some(group) if !group.devices.is_disjoint(&self.was_reset) => {
                return fail("a fault stands after the reset");
            }
            Some(_) if turn.is_rebooting => return fail("the node is to reboot"),
            Some(group) if resets.iter().any(|other| !other.group.is_disjoint(&group.devices)) => {}
            Some(group) => resets.extend(Reset::begin(turn, group, Occasion::Job(self.id), ids)),
        }
        ControlFlow::Continue(WaitingOn::Turn)
    }
}
