//! Which incident keeps which accelerator out, and for how long.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{Incident, IncidentKind, Outage};
use crate::{DeviceKind, DeviceRef, DeviceView, IncidentId, Milestone, Snapshot};

/// From this many outages on, an incident adds a device's next one to its last.
const OUTAGES_MAX: usize = 128;

/// Each accelerator that is out, with the one incident that is to blame. One that is merely being tested has none.
pub(super) fn blame<'a>(
    snapshot: &'a Snapshot,
    open: &BTreeMap<IncidentId, Incident>,
) -> Vec<(&'a DeviceRef, IncidentId)> {
    let culprit = |view: &DeviceView| {
        let first = |is_it: &dyn Fn(&Incident) -> bool| {
            open.values().find(|it| it.kind() != IncidentKind::Degraded && is_it(it)).map(|it| it.id)
        };
        let is_of = |it: &Incident, device: Option<&DeviceRef>| {
            it.device.as_ref().map(|it| &it.info.id) == device.map(|it| &it.info.id)
        };
        let drains = |it: &Incident| it.actions.iter().any(|it| it.milestone == Milestone::Draining);
        first(&|it| is_of(it, Some(&view.device)))
            .or_else(|| first(&|it| view.withdrawn_by.iter().any(|by| is_of(it, by.device.as_ref()))))
            .or_else(|| first(&|it| it.device.iter().any(|it| view.group.contains(&it.info.id))))
            .or_else(|| first(&|it| snapshot.recovery.reboot.is_some() && drains(it)))
    };
    let accelerators = snapshot.devices.iter().filter(|it| it.device.info.kind == DeviceKind::Accelerator);
    accelerators.filter(|it| !it.is_schedulable()).filter_map(|it| Some((&it.device, culprit(it)?))).collect()
}

/// Begins an outage for each of these devices that has none, and ends those of all others.
pub(super) fn count(incident: &mut Incident, out: &[&DeviceRef], now: Timestamp) {
    let outages = &mut incident.outages;
    for outage in outages.iter_mut().filter(|it| out.iter().all(|device| device.info.id != it.device_id)) {
        outage.until.get_or_insert(now.max(outage.from));
    }
    for device in out {
        let is_full = outages.len() >= OUTAGES_MAX;
        match outages.iter_mut().rfind(|it| it.device_id == device.info.id) {
            Some(Outage { until: None, .. }) => {}
            // The last outage is moved up to now, which keeps the sum right.
            Some(last) if is_full => {
                let length = last.until.take().unwrap_or(now).duration_since(last.from);
                last.from = now.checked_sub(length).unwrap_or(now);
            }
            _ => outages.push(Outage {
                device: device.name.clone(),
                device_id: device.info.id.clone(),
                from: now,
                until: None,
            }),
        }
    }
}
