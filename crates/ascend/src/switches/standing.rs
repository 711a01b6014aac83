//! Which switch faults stand, from the library's list and the events between two reads of it.

use std::{collections::BTreeMap, time::Duration};

use super::{Alarm, Site};

/// The list may lag behind an event, and never has a one-off.
const EVENT_OUTRANKS_LIST_FOR: Duration = Duration::from_secs(5);
/// Eight times what the list can hold. It bounds what events add while the list cannot be read.
const ALARMS_MAX: usize = 1024;
/// Further room for codes that are not among those, so that a flood of one hides no other.
const NEW_CODES_MAX: usize = 1024;

pub struct ActiveAlarms {
    alarms: BTreeMap<Site, Alarm>,
    /// Until when the list is ignored for a site.
    heard: BTreeMap<Site, Duration>,
}

impl ActiveAlarms {
    pub fn new(known: Vec<Alarm>) -> Self {
        Self { alarms: known.into_iter().map(|alarm| (alarm.site, alarm)).collect(), heard: BTreeMap::new() }
    }

    pub fn alarms(&self) -> Vec<Alarm> {
        self.alarms.values().copied().collect()
    }

    pub fn update(&mut self, now: Duration, wall_ms: i64, event: Alarm) {
        self.heard.retain(|_, until| now < *until);
        self.heard.insert(event.site, now + EVENT_OUTRANKS_LIST_FOR);
        self.put(wall_ms, event);
    }

    /// A full list may lack some faults, so it ends none.
    pub fn take_list(&mut self, now: Duration, wall_ms: i64, mut list: Vec<Alarm>, is_full: bool) {
        self.heard.retain(|_, until| now < *until);
        list.retain(|alarm| !alarm.is_recovery() && !self.heard.contains_key(&alarm.site));
        self.alarms.retain(|site, _| {
            is_full || self.heard.contains_key(site) || list.iter().any(|alarm| alarm.site == *site)
        });
        list.into_iter().for_each(|alarm| self.put(wall_ms, alarm));
    }

    fn put(&mut self, wall_ms: i64, mut alarm: Alarm) {
        let earlier = self.alarms.remove(&alarm.site);
        if alarm.raised_at_ms == 0 {
            alarm.raised_at_ms = earlier.map_or(wall_ms, |earlier| earlier.raised_at_ms);
        }
        let is_new_code = || self.alarms.values().all(|other| other.code() != alarm.code());
        let count = self.alarms.len();
        let has_room = count < ALARMS_MAX || (count < ALARMS_MAX + NEW_CODES_MAX && is_new_code());
        if !alarm.is_recovery() && has_room {
            self.alarms.insert(alarm.site, alarm);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{super::alarm::tests::alarm, *};

    #[test]
    fn events_outrank_a_list_that_lags_and_a_full_list_ends_nothing() {
        let at = Duration::from_secs;
        let (old, new) = (alarm(0, 1), alarm(0, 2));
        let mut standing = ActiveAlarms::new(vec![old]);
        standing.update(at(10), 0, Alarm { assertion: 0, ..old });
        standing.update(at(10), 0, new);
        standing.take_list(at(14), 0, vec![old], false);
        assert_eq!(standing.alarms(), [new]);
        standing.take_list(at(15), 0, vec![old], true);
        assert_eq!(standing.alarms(), [old, new]);
        standing.take_list(at(16), 0, vec![old], false);
        assert_eq!(standing.alarms(), [old]);
    }

    #[test]
    fn a_fault_without_a_time_keeps_that_of_its_first_sighting() {
        let (mut standing, timeless) =
            (ActiveAlarms::new(Vec::new()), Alarm { raised_at_ms: 0, ..alarm(0, 1) });
        for wall_ms in [700, 800] {
            standing.take_list(Duration::ZERO, wall_ms, vec![timeless], false);
            assert_eq!(standing.alarms()[0].raised_at_ms, 700);
        }
    }
}
