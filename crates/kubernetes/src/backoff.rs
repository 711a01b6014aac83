use std::{
    hash::{BuildHasher, RandomState},
    time::Duration,
};

/// Up to a quarter is taken off at random, so that a fleet does not come to its API server in step.
pub(crate) fn spread(time: Duration) -> Duration {
    let [random, ..] = RandomState::new().hash_one(()).to_le_bytes();
    time - time * u32::from(random) / 1024
}

/// Pauses that double up to a limit.
#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    next: Duration,
}

impl Backoff {
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, next: first }
    }

    pub fn pause(&mut self) -> Duration {
        let pause = self.next;
        self.next = (pause * 2).min(self.longest);
        spread(pause)
    }

    pub fn reset(&mut self) {
        self.next = self.first;
    }
}
