//! What only shows over several polls: rates, stale samples, counters that fell.

use std::{collections::BTreeMap, time::Duration};

use super::{
    abi::Entity,
    fields::{Field, Value, Values},
    wiring::Links,
};
use crate::rules::{Counter, WINDOW};

/// DCGM's window, plus two seconds so that a change has left it in DCGM too.
pub const REMEMBERED: Duration = WINDOW.saturating_add(Duration::from_secs(2));
/// After this long without a sample, the engine's sampling is stuck.
const STALE_AFTER: Duration = Duration::from_secs(30);

#[derive(Default)]
struct Gpu {
    first_seen: Option<Duration>,
    sampled: Option<(i64, Duration)>,
    corrected: Counter,
    /// Each counter's value, and when it last moved.
    counters: BTreeMap<Field, (Value, Option<Duration>)>,
    fell_at: BTreeMap<Field, Duration>,
    restarted_at: Option<Duration>,
}

#[derive(Default)]
pub struct Trends {
    pub now: Duration,
    gpus: BTreeMap<Entity, Gpu>,
}

impl Trends {
    pub fn update(&mut self, now: Duration, gpus: &[Entity], values: &Values) {
        self.now = now;
        for &entity in gpus {
            let gpu = self.gpus.entry(entity).or_default();
            gpu.first_seen.get_or_insert(now);
            let sampled_at = values.sampled_at(entity);
            if gpu.sampled.map(|(time_us, _)| time_us) != sampled_at {
                gpu.sampled = sampled_at.map(|time_us| (time_us, now));
            }
            gpu.corrected.see(now, values.get(entity, Field::CorrectedErrors));
            for field in COUNTERS {
                let value = values.get(entity, field);
                let held = gpu.counters.entry(field).or_insert((value, None));
                if matches!((held.0, value), (Value::Number(earlier), Value::Number(later)) if later < earlier)
                {
                    gpu.fell_at.insert(field, now);
                }
                if held.0 != value {
                    *held = (value, Some(now));
                }
            }
        }
    }

    pub fn see_restart(&mut self, now: Duration, gpu: Entity) {
        self.gpus.entry(gpu).or_default().restarted_at = Some(now);
    }

    pub fn is_fresh(&self, gpu: Entity) -> bool {
        let sampled = self.gpus.get(&gpu).and_then(|gpu| gpu.sampled);
        sampled.is_some_and(|(_, at)| self.now.saturating_sub(at) < STALE_AFTER)
    }

    /// Whether the counter went down within DCGM's window, as it does at a reset. DCGM counts that as errors.
    /// A restart of the GPU stands for the counters that we do not read, such as NVLink 5's.
    pub fn fell(&self, gpu: Entity, counter: Field) -> bool {
        self.in_window(
            self.gpus.get(&gpu).and_then(|gpu| gpu.fell_at.get(&counter).copied().max(gpu.restarted_at)),
        )
    }

    /// Whether the counter has been read for all of DCGM's window, and has not moved.
    pub fn is_still(&self, gpu: Entity, counter: Field) -> bool {
        let Some(gpu) = self.gpus.get(&gpu) else { return false };
        let Some((Value::Number(_), moved_at)) = gpu.counters.get(&counter) else { return false };
        !self.in_window(moved_at.or(gpu.first_seen))
    }

    fn in_window(&self, time: Option<Duration>) -> bool {
        time.is_some_and(|time| self.now.saturating_sub(time) < REMEMBERED)
    }

    pub fn corrected_errors(&self, gpu: Entity) -> Option<&Counter> {
        self.gpus.get(&gpu).map(|gpu| &gpu.corrected)
    }

    /// Everything on which a health check's answer depends, as far as it is cheap to know.
    pub fn fingerprint(&self, values: &Values, links: &Links) -> Vec<Value> {
        let mut parts = Vec::new();
        for (&entity, gpu) in &self.gpus {
            parts.extend(FLAGS.map(|field| values.get(entity, field)));
            parts.extend(links.of(entity));
            parts.push(Value::Number(self.is_fresh(entity).into()));
            parts.push(Value::Number(values.get(entity, Field::Power).number().is_some().into()));
            for (field, (value, moved_at)) in &gpu.counters {
                parts.push(Value::Number(self.in_window(*moved_at).into()));
                // Throttle times rise all the time under load, and only whether they do matters.
                if !matches!(field, Field::PowerThrottleTime | Field::ThermalThrottleTime) {
                    parts.push(*value);
                }
            }
        }
        parts
    }
}

const FLAGS: [Field; 11] = [
    Field::MigMode,
    Field::FabricState,
    Field::SramThreshold,
    Field::InforomValid,
    Field::DoubleBitErrors,
    Field::RetirementPending,
    Field::RemapFailed,
    Field::RemapPending,
    Field::Unrepairable,
    Field::RecoveryAction,
    Field::Xid,
];

const COUNTERS: [Field; 7] = [
    Field::PcieReplays,
    Field::PowerThrottleTime,
    Field::ThermalThrottleTime,
    Field::LinkFlitErrors,
    Field::LinkDataErrors,
    Field::LinkReplays,
    Field::LinkRecoveries,
];
