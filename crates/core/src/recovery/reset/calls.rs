//! The reset call, and what follows when one fails: the same again, the next method, or a person.

use std::{ops::ControlFlow, time::Duration};

use super::{
    Reset,
    stage::{Call, End, Flow, Stage},
};
use crate::{
    Channel, DeviceOp, Method, Milestone, Occupancy, Outcome, WaitingOn, Work,
    recovery::shared::{Budget, Pass, PendingTask},
};

const CALLS_PER_METHOD_MAX: u32 = 4;
/// How many calls in a row may be stopped by their last check. These cost no attempt, so nothing else ends them.
const FALSE_STARTS_MAX: u32 = 12;
/// The pause before a retry is this times the number of calls so far.
const RETRY_PAUSE: Duration = Duration::from_secs(5);

/// What the reset remembers of its calls until the agent restarts.
#[derive(Clone, Debug, Default)]
pub(super) struct Calling {
    pending_task: PendingTask,
    false_starts: u32,
}

impl Reset {
    pub(super) fn call(
        &mut self,
        pass: &mut Pass,
        method: Method,
        survey: &Outcome,
        budget: &mut Budget,
    ) -> Flow {
        let in_need = pass.in_need(&self.group);
        if self.charged_at.is_none() {
            budget.charge(pass, &self.unpaid());
            self.charged_at = Some(pass.now);
            self.suspects.clear();
            if let Outcome::Surveyed(answers) = survey {
                let gone = answers.iter().filter(|(id, it)| **it != Occupancy::Idle && !in_need.contains(id));
                self.absentees = gone.map(|(id, _)| id.clone()).collect();
            }
        }
        // A source that an operator has stopped for this counts as paused.
        if pass.facts_of(&in_need).any(|(_, facts)| facts.is_source_stopped) {
            self.pause.mark_seen(pass);
        }
        self.suspects.extend(in_need);
        self.calls += 1;
        pass.note(&self.culprit, &self.group, Milestone::Resetting { method });
        let channel = match method {
            Method::InBand => Channel::InBand,
            Method::OutOfBand => Channel::OutOfBand,
            Method::ThirdParty => return self.enter(pass, Stage::HandedOver { since: pass.now }),
        };
        let flow = self.enter(pass, Stage::Calling);
        let off_bus = self.group.iter().filter_map(|id| Some((id.clone(), pass.left_from(id)?)));
        let op = DeviceOp::Reset {
            culprit: self.culprit.clone(),
            group: self.group.clone(),
            off_bus: off_bus.collect(),
            channel,
        };
        self.calling.pending_task.ask(pass, &self.culprit, Work::DeviceOp(op));
        flow
    }

    pub(super) fn await_call(&mut self, pass: &mut Pass, budget: &mut Budget) -> Flow {
        let method = self.method().unwrap_or(Method::InBand);
        let answer = self.calling.pending_task.answer(pass);
        if answer.is_none() && self.calling.pending_task.is_under_way(pass) {
            return ControlFlow::Continue(WaitingOn::Reset(method));
        }
        let false_starts = std::mem::take(&mut self.calling.false_starts) + 1;
        let is_certain = match answer {
            Some(Outcome::Done) => true,
            Some(Outcome::NotTried(cause)) if false_starts >= FALSE_STARTS_MAX => {
                return self.give_up(pass, format!("the reset cannot begin: {cause}"));
            }
            Some(Outcome::NotTried(cause)) => {
                self.calling.false_starts = false_starts;
                pass.note(&self.culprit, &self.group, Milestone::ResetFailed { method, cause });
                self.calls = self.calls.saturating_sub(1);
                if self.calls + self.earlier_calls == 0 {
                    self.charged_at.take().inspect(|at| budget.refund(&self.group, *at));
                }
                return self.enter(pass, Stage::Gate { opens: pass.now.plus(RETRY_PAUSE) });
            }
            Some(Outcome::Failed(cause)) if method == Method::InBand => return self.try_again(pass, cause),
            Some(Outcome::Failed(cause)) => return self.try_next_method(pass, cause),
            // Whatever became of the call, the devices will show it.
            _ => false,
        };
        let call = Call::new(pass.now, is_certain);
        self.enter(
            pass,
            if method == Method::InBand { Stage::Booting(call) } else { Stage::Rescanning(call) },
        )
    }

    pub(super) fn give_up(&mut self, pass: &mut Pass, cause: String) -> Flow {
        if !self.was_down && !pass.observed.is_in_maintenance {
            return ControlFlow::Break(End::GaveUp(cause));
        }
        self.failure = Some(cause);
        self.enter(pass, Stage::GivingUp { since: pass.now })
    }

    pub(super) fn try_again(&mut self, pass: &mut Pass, cause: String) -> Flow {
        let Some(method) = self.method().filter(|_| self.calls < CALLS_PER_METHOD_MAX) else {
            return self.try_next_method(pass, cause);
        };
        pass.note(&self.culprit, &self.group, Milestone::ResetFailed { method, cause });
        self.enter(pass, Stage::Gate { opens: pass.now.plus(RETRY_PAUSE * self.calls) })
    }

    pub(super) fn try_next_method(&mut self, pass: &mut Pass, cause: String) -> Flow {
        let Some(method) = self.method() else { return self.give_up(pass, cause) };
        pass.note(&self.culprit, &self.group, Milestone::ResetFailed { method, cause: cause.clone() });
        if self.methods.len() == 1 {
            return self.give_up(pass, format!("the {} reset failed: {cause}", method.as_str()));
        }
        self.methods.remove(0);
        self.earlier_calls += std::mem::take(&mut self.calls);
        self.enter(pass, Stage::Gate { opens: pass.now })
    }
}
