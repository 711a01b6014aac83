//! Asking holders to leave, for a reset or a reboot.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::pass::Pass;
use crate::{DeviceId, Devices, Holder, HolderId, Milestone, Permit, WaitingOn};

/// How many holders may be evicted beyond the first ones. A few may have raced with the fence. More are
/// replacements of pods that ignore the fence, and would never stop coming.
const LATECOMERS_MAX: usize = 8;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Evictions {
    asked: BTreeSet<HolderId>,
    /// How many of them were there at first.
    at_first: usize,
}

/// Nobody loses a job for a repair that another holder would hold up all the same.
pub fn can_evict(holders: &[&Holder]) -> bool {
    holders.iter().all(|holder| holder.is_evictable)
}

impl Evictions {
    pub fn has_begun(&self) -> bool {
        !self.asked.is_empty()
    }

    /// Evicts the holders. The fence must be confirmed first, or their replacements would get the devices.
    pub fn ask(
        &mut self,
        pass: &mut Pass,
        culprit: &DeviceId,
        devices: &Devices,
        holders: &[&Holder],
    ) -> WaitingOn {
        if let Some(on) = pass.request(Permit::Slot) {
            return on;
        }
        if pass.observed.store_is_failing {
            return WaitingOn::Store;
        }
        if !self.has_begun() {
            self.at_first = holders.len();
        }
        let new: Vec<&Holder> = holders.iter().copied().filter(|it| !self.asked.contains(&it.id)).collect();
        if self.asked.len() + new.len() > self.at_first + LATECOMERS_MAX {
            return WaitingOn::holders(&new);
        }
        for holder in holders {
            if self.asked.insert(holder.id.clone()) {
                pass.note(culprit, devices, Milestone::Evicting { holder: holder.name.clone() });
            }
            pass.out.evictions.insert(holder.id.clone());
        }
        let refusal = |holder: &&Holder| {
            let cause = pass.observed.refusals.get(&holder.id)?.clone();
            Some(WaitingOn::Refusal { holder: holder.name.clone(), cause })
        };
        let names = || WaitingOn::Eviction(holders.iter().map(|holder| holder.name.clone()).collect());
        holders.iter().find_map(refusal).unwrap_or_else(names)
    }
}
