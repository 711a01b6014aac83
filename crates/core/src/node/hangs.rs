//! Withdraws the devices whose driver calls have hung for five minutes.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    Binding, Check, Claim, Code, DeviceId, DeviceKind, EventDetail, Finding, Node, Now, Persistence,
    SourceName, Subject, Tick, Vendor, Visibility, inventory::OnBus, ledger::Silence,
};

/// A driver can be busy for minutes, as when it resets or starts many devices.
const HANG_MAX: Duration = Duration::from_secs(300);
/// A restarted probe reports a device as unreadable before it reports the hang again. The hang survives a gap of
/// this length.
const RETRY_MAX: Duration = Duration::from_secs(120);

pub(super) fn code() -> Code {
    Code::new("device", "HUNG")
}

pub(super) fn check() -> Check {
    Check::new("liveness")
}

#[derive(Clone, Copy, Debug)]
struct Hang {
    since: Tick,
    last_seen: Tick,
}

/// Since when each source's calls about each device have hung. A restart of the agent clears it.
#[derive(Debug, Default)]
pub(super) struct Hangs(BTreeMap<(SourceName, DeviceId), Hang>);

impl Hangs {
    pub fn see(&mut self, source: &SourceName, device: &DeviceId, visibility: &Visibility, now: Tick) {
        match visibility {
            Visibility::Hung => self.add(source, device, Hang { since: now, last_seen: now }),
            Visibility::Unreadable => self.0.retain(|(by, id), hang| {
                (by, id) != (source, device) || now.since(hang.last_seen) <= RETRY_MAX
            }),
            Visibility::Readable(_) | Visibility::Lost | Visibility::Absent => {
                self.0.retain(|(by, id), _| (by, id) != (source, device))
            }
        }
    }

    fn add(&mut self, source: &SourceName, device: &DeviceId, hang: Hang) {
        let known = self.0.entry((source.clone(), device.clone())).or_insert(hang);
        *known = Hang { since: known.since.min(hang.since), ..hang };
    }

    /// Ends the source's hangs: its calls return again, even if with an error or without the device.
    pub fn forget(&mut self, source: &SourceName, except: &[DeviceId]) {
        self.0.retain(|(by, id), _| by != source || except.contains(id));
    }
}

impl Node {
    pub(super) fn note_driver_hang(
        &mut self,
        now: Now,
        source: &SourceName,
        vendor: &Vendor,
        lasted: Duration,
    ) {
        let moment = self.advance(now);
        let hang = Hang { since: moment.earlier_by(lasted).tick, last_seen: moment.tick };
        for device in self.state.inventory.devices() {
            let is_drivers = device.info.vendor == *vendor && device.on_bus != OnBus::Yes(Binding::Foreign);
            if is_drivers && device.info.kind == DeviceKind::Accelerator {
                self.hangs.add(source, &device.info.id, hang);
            }
        }
    }

    pub(super) fn raise_hangs(&mut self, now: Now) -> Vec<EventDetail> {
        let tick = self.advance(now).tick;
        let is_unread = |id: &DeviceId| {
            self.state.inventory.devices().iter().any(|device| device.info.id == *id && !self.reads(device))
        };
        let hangs =
            self.hangs.0.iter().filter(|((_, id), hang)| tick.since(hang.since) >= HANG_MAX && is_unread(id));
        let mut details = Vec::new();
        for (source, id) in hangs.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            let claim = Claim::new(code(), format!("Calls to {source} about the device do not return"));
            let finding = Finding {
                subject: Subject::Device(id),
                check: check(),
                claim,
                persistence: Persistence::Condition,
            };
            details.extend(
                self.apply(now, |ledger, cx| {
                    ledger.observe(cx, &source, vec![finding], |_| Silence::Unknown)
                }),
            );
        }
        details
    }
}
