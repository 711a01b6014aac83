//! Our own metrics. Gauges are made from the snapshot at each scrape, so none outlives its subject.

use std::{collections::BTreeMap, sync::atomic::AtomicU64, time::Duration};

use chipmedic_core::{DeviceState, Happening, Milestone, Sight, Snapshot, SourceName};
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

use crate::view::AgentInfo;

type Labels = Vec<(&'static str, String)>;

fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    pairs.map(|(name, value)| (name, value.to_owned())).into()
}

/// Clones share their values.
#[derive(Clone, Default)]
pub struct Counters {
    faults_raised: Family<Labels, Counter>,
    records_lost: Family<Labels, Counter>,
    probe_restarts: Family<Labels, Counter>,
    resets: Family<Labels, Counter>,
    resets_failed: Family<Labels, Counter>,
    recoveries: Family<Labels, Counter>,
    recovery_seconds: Family<Labels, Counter<f64, AtomicU64>>,
    evictions: Counter,
    reboots: Counter,
    pub store_errors: Counter,
}

impl Counters {
    pub fn count(&self, what: &Happening) {
        match what {
            Happening::Raised(fault) => {
                self.faults_raised
                    .get_or_create(&labels([("code", fault.code.as_str()), ("level", fault.level.as_str())]))
                    .inc();
            }
            Happening::Gap { source, lost } => {
                self.records_lost.get_or_create(&labels([("source", source.as_str())])).inc_by(*lost);
            }
            Happening::Recovery { milestone, .. } => self.count_milestone(milestone),
            _ => {}
        }
    }

    fn count_milestone(&self, milestone: &Milestone) {
        let ended = |kind: &str, outcome: &str, took: Option<&Duration>| {
            self.recoveries.get_or_create(&labels([("kind", kind), ("outcome", outcome)])).inc();
            took.map(|took| {
                self.recovery_seconds.get_or_create(&labels([("kind", kind)])).inc_by(took.as_secs_f64())
            });
        };
        match milestone {
            Milestone::Resetting { method } => {
                _ = self.resets.get_or_create(&labels([("method", method.as_str())])).inc()
            }
            Milestone::ResetFailed { method, .. } => {
                self.resets_failed.get_or_create(&labels([("method", method.as_str())])).inc();
            }
            Milestone::JobRecovered { took, .. } => ended("job", "recovered", Some(took)),
            Milestone::JobFailed { .. } => ended("job", "failed", None),
            Milestone::Returned { took } => ended("reset", "recovered", Some(took)),
            Milestone::GaveUp { .. } => ended("reset", "failed", None),
            Milestone::Evicting { .. } => _ = self.evictions.inc(),
            Milestone::Rebooting => _ = self.reboots.inc(),
            Milestone::CalledOff { .. } | Milestone::RebootCalledOff { .. } => {
                ended("reset", "cancelled", None)
            }
            Milestone::WouldReset { .. }
            | Milestone::JobAsked { .. }
            | Milestone::Fenced
            | Milestone::PausingClients
            | Milestone::Draining => {}
        }
    }

    pub fn probe_ended(&self, source: &SourceName, cause: &str) {
        self.probe_restarts.get_or_create(&labels([("source", source.as_str()), ("cause", cause)])).inc();
    }
}

pub fn registry(agent: &AgentInfo, snapshot: &Snapshot, counters: &Counters) -> Registry {
    let mut root = Registry::default();
    let registry = root.sub_registry_with_prefix("chipmedic");
    let mut gauges = |name: &str, help: &str| {
        let family = Family::<Labels, Gauge>::default();
        registry.register(name, help, family.clone());
        move |labels: Labels, value: i64| _ = family.get_or_create(&labels).set(value)
    };

    gauges("info", "The agent's release and mode")(
        labels([("version", crate::VERSION), ("mode", agent.mode.as_str())]),
        1,
    );
    let blind = gauges("source_blind", "1 while a source cannot see");
    for (source, sight) in &snapshot.sources {
        blind(labels([("source", source.as_str())]), (*sight != Sight::Seeing).into());
    }
    let fault_active = gauges("fault_active", "1 for each standing fault");
    for fault in snapshot.faults() {
        let device = fault.device.as_ref().map_or("", |device| device.name.as_str());
        fault_active(
            labels([("device", device), ("code", fault.code.as_str()), ("level", fault.level.as_str())]),
            1,
        );
    }
    let info = gauges("device_info", "A device's identity");
    let state = gauges("device_state", "1 for the state that a device is in");
    let schedulable = gauges("device_schedulable", "1 while no fault or reset forbids new work on a device");
    let waiting = gauges("device_waiting", "1 for what a device that is out of service waits on");
    let attempts = gauges("device_reset_attempts", "The resets that count against a device's budget");
    let mut measures = BTreeMap::new();
    for view in &snapshot.devices {
        let (device, about) = (("device", view.device.name.as_str()), &view.device.info);
        let (pci, model) = (
            about.pci.map(|pci| pci.to_string()).unwrap_or_default(),
            about.model.as_deref().unwrap_or_default(),
        );
        info(
            labels([
                device,
                ("id", about.id.as_str()),
                ("vendor", about.vendor.as_str()),
                ("pci", &pci),
                ("model", model),
            ]),
            1,
        );
        for each in DeviceState::ALL {
            state(labels([device, ("state", each.as_str())]), (each == view.state).into());
        }
        schedulable(labels([device]), view.is_schedulable().into());
        view.waiting_on.iter().for_each(|on| waiting(labels([device, ("on", on.kind())]), 1));
        if !view.group.is_empty() {
            attempts(labels([device]), view.attempts.try_into().unwrap_or(i64::MAX));
        }
        for (measure, value) in &view.measures {
            let gauge = measures
                .entry(measure)
                .or_insert_with(|| gauges(&format!("device_{measure}"), "As last read from the device"));
            gauge(labels([device]), *value);
        }
    }

    registry.register("faults_raised", "Faults raised", counters.faults_raised.clone());
    registry.register(
        "source_records_lost",
        "Records that were overwritten unread",
        counters.records_lost.clone(),
    );
    registry.register(
        "probe_restarts",
        "Probe processes that hung or crashed",
        counters.probe_restarts.clone(),
    );
    registry.register("resets", "Resets that were begun", counters.resets.clone());
    registry.register(
        "resets_failed",
        "Resets that were refused or did not boot",
        counters.resets_failed.clone(),
    );
    registry.register("evictions", "Pods that were asked to leave", counters.evictions.clone());
    registry.register("reboots", "Reboots that were asked for", counters.reboots.clone());
    registry.register("recoveries", "Recoveries that have ended", counters.recoveries.clone());
    registry.register(
        "recovery_seconds",
        "Time in recoveries that succeeded",
        counters.recovery_seconds.clone(),
    );
    registry.register("store_errors", "Writes that the state file refused", counters.store_errors.clone());
    root
}
