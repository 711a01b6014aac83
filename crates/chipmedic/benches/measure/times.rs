//! Measured times, and how they are printed.

use std::time::{Duration, Instant};

#[derive(Default)]
pub struct Times(pub Vec<Duration>);

pub fn time<T>(work: impl FnOnce() -> T) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

/// A pause of up to `span`, so that faults fall on every phase of whatever polls for them.
pub fn phase(round: usize, span: Duration) -> Duration {
    span.mul_f64((round as f64 * 0.618_034).fract())
}

impl Times {
    pub fn percentile(&self, percent: usize) -> Duration {
        let mut times = self.0.clone();
        times.sort();
        times.get((times.len() * percent).div_ceil(100).saturating_sub(1)).copied().unwrap_or_default()
    }

    pub fn print(&self, what: &str) {
        let [median, p99, max] = [50, 99, 100].map(|percent| self.percentile(percent));
        println!("{what:48} n={:<5} median {median:>9.2?}   p99 {p99:>9.2?}   max {max:>9.2?}", self.0.len());
    }

    pub fn print_ratio(&self, what: &str, other: &Times) {
        println!("{what:48} {:.2} x", self.percentile(50).div_duration_f64(other.percentile(50)));
    }
}
