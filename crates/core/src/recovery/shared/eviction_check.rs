//! Finds out, before anybody is evicted, whether the repair could then run.

use std::time::Duration;

use super::{
    pass::Pass,
    survey::{Answers, Survey},
};
use crate::{DeviceId, DeviceOp, Devices, Holder, Tick, WaitingOn};

const LOOK_PAUSE: Duration = Duration::from_secs(5);
const ANSWER_HOLDS: Duration = Duration::from_secs(30);

/// It is not stored, so after a restart nobody is evicted before a new check.
#[derive(Clone, Debug, Default)]
pub struct EvictionCheck {
    survey: Survey,
    latest: Option<(Answers, Tick)>,
}

impl EvictionCheck {
    /// Why these holders may not be evicted yet for the group's reset. They get their notices once it could run.
    pub fn before_eviction(
        &mut self,
        pass: &mut Pass,
        group: &Devices,
        leaving: &[&Holder],
    ) -> Option<WaitingOn> {
        // The driver is not asked again and again through a wait of hours.
        pass.protection(leaving)
            .or_else(|| self.before_reset(pass, group, leaving))
            .or_else(|| pass.give_notice(&pass.in_need(group), leaving))
    }

    /// What would hold up the group's reset once these holders have left.
    fn before_reset(&mut self, pass: &mut Pass, group: &Devices, leaving: &[&Holder]) -> Option<WaitingOn> {
        let culprit = pass.in_need(group).pop_first();
        let Some(answers) = self.survey(pass, culprit, group, leaving) else { return Some(WaitingOn::Turn) };
        answers.iter().filter_map(|(part, it)| pass.obstacle(part, it)).find(|it| pass.pausable(it).is_none())
    }

    /// The latest survey of the devices without these holders, unless there is no recent one.
    pub fn survey(
        &mut self,
        pass: &mut Pass,
        culprit: Option<DeviceId>,
        devices: &Devices,
        leaving: &[&Holder],
    ) -> Option<Answers> {
        let op = |group| {
            let leaving = leaving.iter().map(|holder| holder.id.clone()).collect();
            DeviceOp::Foresee { culprit: culprit.clone(), group, leaving }
        };
        if let Some(answers) = self.survey.poll(pass, culprit.as_ref(), devices, LOOK_PAUSE, op) {
            self.latest = Some((answers, pass.now));
        }
        self.latest.clone().filter(|(_, at)| !pass.has_passed(ANSWER_HOLDS, *at)).map(|(answers, _)| answers)
    }
}
