//! The rate of an error counter, however far apart its readings are.

use std::{collections::VecDeque, time::Duration};

use super::Value;

/// The span over which DCGM's rules, and ours, judge a counter.
pub const WINDOW: Duration = Duration::from_secs(60);

/// The real gap between two readings within one poll, which carry the same time.
pub const SPAN_MIN: Duration = Duration::from_secs(1);

/// The readings of the last [`WINDOW`], and one before them.
#[derive(Default)]
pub struct Counter(VecDeque<(Duration, i64)>);

impl Counter {
    pub fn see(&mut self, now: Duration, count: Value) {
        // A counter that falls was zeroed, which is no error.
        let has_fallen = self.0.back().zip(count.number()).is_some_and(|((_, last), count)| count < *last);
        if has_fallen || self.0.back().is_some_and(|(time, _)| now.saturating_sub(*time) > 5 * WINDOW) {
            self.0.clear();
        }
        self.0.extend(count.number().map(|count| (now, count)));
        while self.0.len() > 2 && self.0.get(1).is_some_and(|(time, _)| now.saturating_sub(*time) >= WINDOW) {
            self.0.pop_front();
        }
    }

    fn rise(&self) -> Option<(i64, Duration)> {
        let ((since, first), (until, last)) = (self.0.front()?, self.0.back()?);
        Some((last.saturating_sub(*first), until.saturating_sub(*since)))
    }

    /// The errors of the last minute. A shorter span is not scaled up, so one burst proves no rate.
    pub fn per_minute(&self) -> Option<i64> {
        let (rise, span) = self.rise()?;
        let scaled =
            (u128::from(rise.unsigned_abs()) * WINDOW.as_millis()).div_ceil(span.max(WINDOW).as_millis());
        scaled.try_into().ok()
    }

    /// The errors that a minute would have at the pace so far. Zero once a whole minute has been seen.
    pub fn projected(&self) -> i64 {
        let Some((rise, span)) = self.rise().filter(|(_, span)| *span < WINDOW) else { return 0 };
        let scaled = u128::from(rise.unsigned_abs()) * WINDOW.as_millis() / span.max(SPAN_MIN).as_millis();
        scaled.try_into().unwrap_or(i64::MAX)
    }

    /// Whether enough of the window has been seen to call the rate low.
    pub fn is_rate_known(&self) -> bool {
        self.rise().is_some_and(|(_, span)| span >= WINDOW / 2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rate(readings: &[(u64, i64)]) -> (Option<i64>, bool) {
        let mut counter = Counter::default();
        readings.iter().for_each(|(at, count)| counter.see(Duration::from_secs(*at), Value::Number(*count)));
        (counter.per_minute(), counter.is_rate_known())
    }

    #[test]
    fn readings_that_are_over_a_minute_apart_still_give_a_rate() {
        assert_eq!(rate(&[(0, 0), (90, 0), (180, 3000)]), (Some(2000), true));
        assert_eq!(rate(&[(0, 0), (90, 3000), (180, 3000)]), (Some(0), true));
    }

    #[test]
    fn neither_a_fall_nor_a_short_burst_is_a_high_rate() {
        assert_eq!(rate(&[(0, 9000), (40, 9000), (41, 2)]), (Some(0), false));
        assert_eq!(rate(&[(0, 0), (1, 100)]), (Some(100), false));
    }
}
