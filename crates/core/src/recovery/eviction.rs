//! Asking holders to leave, for a reset or a reboot.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Wish, turn::Turn};
use crate::{DeviceId, Devices, Holder, HolderId, Milestone, WaitingOn};

/// Those that were asked, so that the history names each once.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct Evictions(BTreeSet<HolderId>);

/// Nobody loses a job for a repair that another holder would hold up all the same.
pub(super) fn can_evict(holders: &[&Holder]) -> bool {
    holders.iter().all(|holder| holder.is_evictable)
}

impl Evictions {
    pub fn has_begun(&self) -> bool {
        !self.0.is_empty()
    }

    /// Call it behind a confirmed fence, or the holder's successor would take its place.
    pub fn ask(
        &mut self,
        turn: &mut Turn,
        culprit: &DeviceId,
        devices: &Devices,
        holders: &[&Holder],
    ) -> WaitingOn {
        if let Some(on) = turn.plead(Wish::Slot) {
            return on;
        }
        if turn.around.store_is_failing {
            return WaitingOn::Store;
        }
        for holder in holders {
            if self.0.insert(holder.id.clone()) {
                turn.note(culprit, devices, Milestone::Evicting { holder: holder.name.clone() });
            }
            turn.out.evictions.insert(holder.id.clone());
        }
        let refusal = |holder: &&Holder| {
            let cause = turn.around.refusals.get(&holder.id)?.clone();
            Some(WaitingOn::Refusal { holder: holder.name.clone(), cause })
        };
        let names = || WaitingOn::Eviction(holders.iter().map(|holder| holder.name.clone()).collect());
        holders.iter().find_map(refusal).unwrap_or_else(names)
    }
}
