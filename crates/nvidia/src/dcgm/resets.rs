//! Filters DCGM's readings after a reset. An engine that keeps running repeats the GPU's old Xids, and takes the
//! fall of its counters for errors.

use std::{collections::BTreeMap, time::Duration};

use chipmedic_core::{BootId, DeviceId, Devices, Finding, Input, Persistence, Subject};
use serde::{Deserialize, Serialize};

use super::{judge, trends};

/// The uptime at which each GPU's last reset ended. This is stored as JSON.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Resets {
    boot: Option<BootId>,
    ended: BTreeMap<DeviceId, Duration>,
}

impl Resets {
    pub fn of_boot(self, boot: BootId) -> Self {
        let boot = Some(boot);
        if self.boot == boot { self } else { Self { boot, ended: BTreeMap::new() } }
    }

    pub fn add(&mut self, group: &Devices, uptime: Duration) {
        self.ended.extend(group.iter().map(|id| (id.clone(), uptime)));
    }

    /// Drops DCGM's findings that date from before a reset. A later Xid still comes as an occurrence.
    pub fn admit(&self, mut input: Input, uptime: Duration) -> Option<Input> {
        let since_reset = |id: &DeviceId| self.ended.get(id).map(|at| uptime.saturating_sub(*at));
        let is_overtaken = |finding: &Finding| {
            let Subject::Device(id) = &finding.subject else { return false };
            since_reset(id).is_some_and(|since| {
                finding.persistence == Persistence::Latched
                    || (since < trends::REMEMBERED && judge::is_of_a_counter(&finding.claim.code))
            })
        };
        match &mut input {
            Input::Occurred(xid) if since_reset(&xid.device.id).is_some_and(|since| xid.age > since) => {
                return None;
            }
            Input::Reading(reading) => reading.findings.retain(|finding| !is_overtaken(finding)),
            _ => {}
        }
        Some(input)
    }
}
