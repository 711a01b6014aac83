//! Asks what runs on devices that may be of several vendors, whose drivers each know only their own.

use std::{collections::BTreeMap, time::Duration};

use super::{pass::Pass, tasks::PendingTask};
use crate::{DeviceId, DeviceOp, Devices, Outcome, Tick, Vendor, Work};

/// Answers are renewed only while the survey is polled, so a longer break voids them.
const BREAK_MAX: Duration = Duration::from_secs(5);

/// Each vendor's devices, and what its driver answered about them.
pub type Answers = Vec<(Devices, Outcome)>;

/// One task for each vendor. Those that answer early are asked again, so no answer ages behind a slow one.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    parts: BTreeMap<Option<Vendor>, (PendingTask, Option<Outcome>)>,
    polled_at: Tick,
}

impl Survey {
    /// Returns the answers in the pass that completes them. A culprit's part is sent to the culprit's source.
    pub fn poll(
        &mut self,
        pass: &mut Pass,
        culprit: Option<&DeviceId>,
        devices: &Devices,
        pause: Duration,
        op: impl Fn(Devices) -> DeviceOp,
    ) -> Option<Answers> {
        // A device that the inventory has forgotten goes with the first vendor's.
        let (facts, fallback) = (pass.facts, pass.vendors_of(devices).pop_first());
        let mut parts: BTreeMap<Option<Vendor>, Devices> = BTreeMap::new();
        for id in devices {
            let vendor = facts.get(id).map(|facts| facts.vendor).or(fallback);
            parts.entry(vendor.cloned()).or_default().insert(id.clone());
        }
        self.parts.retain(|vendor, _| parts.contains_key(vendor));
        if pass.has_passed(BREAK_MAX, std::mem::replace(&mut self.polled_at, pass.now)) {
            self.parts.values_mut().for_each(|(_, answer)| *answer = None);
        }
        for (vendor, part) in &parts {
            let known = part.iter().find(|id| facts.contains_key(id)).or(part.first());
            let about = culprit.filter(|id| part.contains(id)).or(known)?;
            let (task, answer) = self.parts.entry(vendor.clone()).or_default();
            *answer = task.poll(pass, about, pause, || Work::DeviceOp(op(part.clone()))).or(answer.take());
        }
        let is_complete = !parts.is_empty() && self.parts.values().all(|(_, answer)| answer.is_some());
        let answers = self.parts.values_mut().filter_map(|(_, answer)| answer.take());
        is_complete.then(|| parts.into_values().zip(answers).collect())
    }
}
