//! Finds out, before anybody is evicted, whether the repair could then run.

use std::time::Duration;

use super::pass::{Pass, PendingTask};
use crate::{DeviceId, DeviceOp, Devices, Holder, Outcome, Tick, WaitingOn, Work};

const LOOK_PAUSE: Duration = Duration::from_secs(5);
const ANSWER_HOLDS: Duration = Duration::from_secs(30);

/// It is not stored: after a restart nobody is evicted before a new look.
#[derive(Clone, Debug, Default)]
pub(super) struct Foresight {
    pending_task: PendingTask,
    answer: Option<(Outcome, Tick)>,
}

impl Foresight {
    /// What would hold up the group's reset once these holders have left.
    pub fn before_reset(
        &mut self,
        pass: &mut Pass,
        group: &Devices,
        leaving: &[&Holder],
    ) -> Option<WaitingOn> {
        let culprit = pass.in_need(group).pop_first();
        let Some(survey) = self.survey(pass, culprit, group, leaving) else { return Some(WaitingOn::Turn) };
        pass.obstacle(group, &survey).filter(|it| pass.pausable(it).is_none())
    }

    /// The latest survey of the devices without these holders, unless there is no recent one.
    pub fn survey(
        &mut self,
        pass: &mut Pass,
        culprit: Option<DeviceId>,
        devices: &Devices,
        leaving: &[&Holder],
    ) -> Option<Outcome> {
        let about = culprit.clone().or_else(|| devices.first().cloned())?;
        let op = || {
            let leaving = leaving.iter().map(|holder| holder.id.clone()).collect();
            Work::DeviceOp(DeviceOp::Foresee { culprit, group: devices.clone(), leaving })
        };
        if let Some(outcome) = self.pending_task.poll(pass, &about, LOOK_PAUSE, op) {
            self.answer = Some((outcome, pass.now));
        }
        self.answer.clone().filter(|(_, at)| !pass.has_passed(ANSWER_HOLDS, *at)).map(|(outcome, _)| outcome)
    }
}
