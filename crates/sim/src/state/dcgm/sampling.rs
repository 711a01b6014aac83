//! Watches, and the moments at which they make the engine sample a field.

use serde::{Deserialize, Serialize};

use super::entity::{ConnectionId, Entity, FieldGroupId, GroupId};
use crate::state::{Micros, SECOND, nvidia::FieldId, whole};

/// Bounds the number of samples that a watch with an interval of 0 would make.
const SHORTEST_INTERVAL: Micros = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    Health { systems: u32 },
    Fields(FieldGroupId),
}

/// How often to sample, and how far behind the newest sample the older ones are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pace {
    interval: Micros,
    keep: Micros,
}

impl Pace {
    /// A limit of 0 is no limit. DCGM turns a number of samples into an age.
    pub fn new(interval: Micros, keep_seconds: f64, keep_samples: i32) -> Self {
        let interval = interval.max(SHORTEST_INTERVAL);
        let by_age = whole(keep_seconds * SECOND as f64);
        let by_count = interval.saturating_mul(keep_samples.into());
        let keep = [by_age, by_count].into_iter().filter(|limit| *limit > 0).min();
        Self { interval, keep: keep.unwrap_or(Micros::MAX) }
    }

    pub fn no_faster_than(self, floor: Micros) -> Self {
        Self { interval: self.interval.max(floor), keep: self.keep.max(floor) }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Watch {
    pub owner: ConnectionId,
    pub group: GroupId,
    pub purpose: Purpose,
    pub entities: Vec<Entity>,
    pub fields: Vec<FieldId>,
    pub pace: Pace,
    /// The time of the watch's first sample.
    pub since: Micros,
}

impl Watch {
    pub fn samples_like(&self, other: &Self) -> bool {
        (&self.entities, &self.fields, self.pace) == (&other.entities, &other.fields, other.pace)
    }

    fn last_tick(&self, time: Micros) -> Micros {
        time - (time - self.since) % self.pace.interval
    }

    fn next_tick(&self, time: Micros) -> Micros {
        if time <= self.since {
            return self.since;
        }
        self.last_tick(time - 1).saturating_add(self.pace.interval)
    }
}

/// All the watches on one field of one entity; never empty.
pub struct Schedule<'a>(Vec<&'a Watch>);

impl<'a> Schedule<'a> {
    pub fn of(watches: &'a [Watch], entity: Entity, field: FieldId) -> Option<Self> {
        let covers = |it: &&Watch| it.fields.contains(&field) && it.entities.contains(&entity);
        let watches: Vec<_> = watches.iter().filter(covers).collect();
        (!watches.is_empty()).then_some(Self(watches))
    }

    pub fn keep(&self) -> Micros {
        self.0.iter().map(|watch| watch.pace.keep).max().unwrap_or(0)
    }

    pub fn start(&self) -> Micros {
        self.0.iter().map(|watch| watch.since).min().unwrap_or(0)
    }

    pub fn serves_health(&self) -> bool {
        self.0.iter().any(|watch| matches!(watch.purpose, Purpose::Health { .. }))
    }

    /// The last sample at or before `time`. The shortest interval in force sets the pace.
    pub fn latest(&self, time: Micros) -> Option<Micros> {
        let started = self.0.iter().filter(|watch| watch.since <= time);
        let fastest = started.min_by_key(|watch| (watch.pace.interval, watch.since))?;
        Some(fastest.last_tick(time))
    }

    /// The samples from `from` on that are still kept at `now`, oldest first.
    pub fn kept(&self, from: Micros, now: Micros) -> impl Iterator<Item = Micros> {
        let oldest_kept = self.latest(now).unwrap_or(now).saturating_sub(self.keep());
        let first = self.earliest(from.max(oldest_kept));
        std::iter::successors(first, |time| self.earliest(time.saturating_add(1)))
            .take_while(move |time| *time <= now)
    }

    fn earliest(&self, from: Micros) -> Option<Micros> {
        let ticks = self.0.iter().map(|watch| watch.next_tick(from));
        ticks.filter(|tick| self.latest(*tick) == Some(*tick)).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn watch(since: i64, interval: i64, keep_seconds: f64) -> Watch {
        Watch {
            owner: 1,
            group: 2,
            purpose: Purpose::Fields(3),
            entities: vec![Entity::gpu(0)],
            fields: vec![311],
            pace: Pace::new(interval * SECOND, keep_seconds, 0),
            since: since * SECOND,
        }
    }

    fn kept_seconds(watches: &[Watch], now: i64) -> Vec<i64> {
        let schedule = Schedule::of(watches, Entity::gpu(0), 311).unwrap();
        schedule.kept(0, now * SECOND).map(|time| time / SECOND).collect()
    }

    #[test]
    fn the_shortest_interval_wins_from_when_it_is_asked_for() {
        let watches = [watch(0, 30, 0.0), watch(41, 7, 0.0), watch(45, 20, 0.0)];
        assert_eq!(kept_seconds(&watches, 70), [0, 30, 41, 48, 55, 62, 69]);
    }

    #[test]
    fn old_samples_are_dropped_but_never_the_newest() {
        assert_eq!(kept_seconds(&[watch(0, 10, 25.0)], 59), [30, 40, 50]);
        assert_eq!(kept_seconds(&[watch(0, 30, 1.0)], 59), [30]);
    }
}
