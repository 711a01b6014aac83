//! Follows the Xid field, so that each Xid is reported once.

use std::collections::{BTreeMap, BTreeSet};

use chipmedic_core::Cursor;

use super::{
    abi::{self, Entity},
    fields::Sample,
    incidents::Incident,
    vocabulary::dcgm,
};

/// DCGM also finds these in the kernel log, and then keeps them from its own health check.
const KEPT_FROM_HEALTH: [i64; 3] = [79, 119, 120];

/// An Xid is dated when it comes, and so may be a little ahead of the engine's last samples.
const AHEAD_MAX_US: i64 = 5_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Xid {
    pub time_us: i64,
    pub gpu: Entity,
    pub number: i64,
}

/// Which Xids have been reported on one connection.
#[derive(Default)]
pub struct XidLog {
    reported_before_us: i64,
    /// The time of each GPU's newest sample that was read, be it an Xid or a blank.
    newest_us: BTreeMap<Entity, i64>,
    /// Xids that were reported and are dated in the future, as after the clock was set back.
    reported_early: BTreeSet<Xid>,
    kept_from_health: BTreeSet<(Entity, i64)>,
}

impl XidLog {
    pub fn resuming(cursor: Option<Cursor>) -> Self {
        Self { reported_before_us: cursor.map_or(0, |cursor| cursor.0.cast_signed()), ..Self::default() }
    }

    /// From when the history must be read to explain these latest values. None if none is new.
    /// A new blank counts too: DCGM buries the Xid that broke a GPU under dozens of them a second.
    /// `now_us` is the time of the engine's newest sample, or 0.
    pub fn history_needed(&self, now_us: i64, latest: &[Sample]) -> Option<i64> {
        let read_until = |sample: &Sample| self.newest_us.get(&sample.entity).copied().unwrap_or(0);
        let new_since = latest.iter().filter(|sample| sample.time_us > read_until(sample)).map(read_until);
        let is_ahead =
            self.newest_us.values().chain([&self.reported_before_us]).any(|it| *it > horizon(now_us));
        new_since.chain(is_ahead.then_some(now_us)).min()
    }

    /// The Xids that have not been reported yet, the oldest first.
    pub fn take(&mut self, now_us: i64, latest: &[Sample], history: &[Sample]) -> Vec<Xid> {
        let all: BTreeSet<Xid> = latest.iter().chain(history).filter_map(xid).collect();
        let serious = all.iter().filter(|xid| KEPT_FROM_HEALTH.contains(&xid.number));
        self.kept_from_health.extend(serious.map(|xid| (xid.gpu, xid.number)));
        let reported_until =
            |xid: &Xid| self.newest_us.get(&xid.gpu).copied().unwrap_or(0).max(self.reported_before_us);
        let is_fresh = |xid: &&Xid| xid.time_us > reported_until(xid) && !self.reported_early.contains(xid);
        let fresh = all.iter().filter(is_fresh).copied().collect();

        // A mark in the future would hide every Xid until then.
        let horizon = horizon(now_us);
        self.reported_early.retain(|xid| all.contains(xid));
        self.reported_early.extend(all.iter().filter(|xid| xid.time_us > horizon));
        let marks = self.newest_us.values_mut().chain([&mut self.reported_before_us]);
        marks.filter(|mark| **mark > horizon).for_each(|mark| *mark = now_us);
        for sample in latest.iter().chain(history).filter(|sample| sample.time_us <= horizon) {
            let newest_us = self.newest_us.entry(sample.entity).or_default();
            *newest_us = sample.time_us.max(*newest_us);
        }
        fresh
    }

    /// The incidents that the health check should have listed, and did not.
    pub fn missing_from(&self, listed: &[Incident]) -> Vec<Incident> {
        let incident = |&(gpu, number): &(Entity, i64)| Incident {
            entity: gpu,
            system: abi::WATCH_ALL,
            failed: true,
            code: dcgm(if number == 79 { "FALLEN_OFF_BUS" } else { "XID_ERROR" }),
            message: format!("DCGM recorded XID {number} for GPU {}", gpu.id),
        };
        let xid_code =
            |incident: &Incident| (incident.entity, incident.claim(|_| super::fields::Value::Missing).0.code);
        let listed: BTreeSet<_> = listed.iter().map(xid_code).collect();
        self.kept_from_health
            .iter()
            .map(incident)
            .filter(|incident| !listed.contains(&xid_code(incident)))
            .collect()
    }
}

fn xid(sample: &Sample) -> Option<Xid> {
    let number = sample.value.number().filter(|number| (1..=i64::from(u16::MAX)).contains(number))?;
    Some(Xid { time_us: sample.time_us, gpu: sample.entity, number })
}

fn horizon(now_us: i64) -> i64 {
    if now_us > 0 { now_us.saturating_add(AHEAD_MAX_US) } else { i64::MAX }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dcgm::fields::{Field, Value};

    const SECOND: i64 = 1_000_000;

    /// The numbers that a look tells, when the engine's cache has Xids of these seconds and numbers.
    fn look(log: &mut XidLog, now: i64, cache: &[(i64, i64)]) -> Vec<i64> {
        let entity = Entity { group: abi::GROUP_GPU, id: 0 };
        let sample = |(at, xid): &(i64, i64)| Sample {
            entity,
            field: Field::Xid,
            time_us: at * SECOND,
            value: Value::Number(*xid),
        };
        let latest = Vec::from_iter(cache.iter().max().map(sample));
        let Some(since_us) = log.history_needed(now * SECOND, &latest) else { return Vec::new() };
        let history: Vec<Sample> = cache.iter().map(sample).filter(|it| it.time_us >= since_us).collect();
        log.take(now * SECOND, &latest, &history).iter().map(|xid| xid.number).collect()
    }

    #[test]
    fn an_xid_that_is_dated_in_the_future_hides_no_later_one_and_is_told_once() {
        let mut log = XidLog::default();
        assert_eq!(look(&mut log, 9000, &[(9000, 13)]), [13]);
        // The clock is set back.
        assert_eq!(look(&mut log, 100, &[(9000, 13)]), [0; 0]);
        let cache = [(9000, 13), (110, 48)];
        assert_eq!(look(&mut log, 110, &cache), [48]);
        assert_eq!(look(&mut log, 120, &cache), [0; 0]);
        assert_eq!(look(&mut log, 9001, &cache), [0; 0]);
    }

    #[test]
    fn a_stored_cursor_in_the_future_hides_no_xid_of_a_new_engine() {
        let mut log = XidLog::resuming(Some(Cursor((9000 * SECOND).cast_unsigned())));
        assert_eq!(look(&mut log, 100, &[]), [0; 0]);
        assert_eq!(look(&mut log, 110, &[(110, 48)]), [48]);
    }
}
