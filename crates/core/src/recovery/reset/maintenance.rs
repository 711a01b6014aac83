//! What maintenance does to a reset. One that has touched nothing is called off. A call that has begun is
//! finished. The group then stays fenced, and is judged only after the work, whose effects would look like a failure.

use std::ops::ControlFlow;

use super::{
    Reset,
    gate::call_off,
    stage::{Call, Flow, Stage},
};
use crate::{
    WaitingOn,
    recovery::shared::{IN_MAINTENANCE, Pass},
};

impl Reset {
    /// Whether stopping now would leave the devices down, or off the bus.
    pub fn is_mid_call(&self) -> bool {
        matches!(self.stage, Stage::Calling | Stage::Rescanning(_))
    }

    /// None if the present stage may run.
    pub(super) fn yield_to_maintenance(&mut self, pass: &mut Pass) -> Option<Flow> {
        if !pass.observed.is_in_maintenance {
            return self.is_suspended.then(|| self.take_up_again(pass));
        }
        if self.is_mid_call() {
            return None;
        }
        if self.is_untouched() && matches!(self.stage, Stage::Gate { .. }) {
            return Some(call_off(IN_MAINTENANCE));
        }
        self.pause.end(pass);
        pass.out.has_changed |= !std::mem::replace(&mut self.is_suspended, true);
        Some(ControlFlow::Continue(WaitingOn::Maintenance))
    }

    /// The stage's time starts anew once a driver answers, which may be long after an upgrade.
    fn take_up_again(&mut self, pass: &mut Pass) -> Flow {
        if pass.facts.get(&self.culprit).is_some_and(|facts| !facts.is_seen()) {
            return ControlFlow::Continue(WaitingOn::Data);
        }
        self.is_suspended = false;
        let stage = match self.stage {
            Stage::Gate { .. } | Stage::HandedOver { .. } => Stage::Gate { opens: pass.now },
            Stage::Booting(call) | Stage::Checking { call, .. } => {
                Stage::Booting(Call { boots_from: pass.now, ..call })
            }
            Stage::GivingUp { .. } => Stage::GivingUp { since: pass.now },
            Stage::Calling | Stage::Rescanning(_) => self.stage,
        };
        self.enter(pass, stage)
    }
}
