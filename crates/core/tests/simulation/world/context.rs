//! The clock, the dice and the trace, which every part of the world shares.

use std::{fmt, ops::Range, time::Duration};

use super::hazards::{Hazard, Rates};

/// Milliseconds since the world began.
pub type Time = u64;

pub const NEVER: Time = Time::MAX;

pub fn millis(duration: Duration) -> Time {
    duration.as_millis().try_into().unwrap()
}

#[derive(Clone, Copy, PartialEq)]
pub enum Trace {
    Off,
    On,
}

pub struct Context {
    pub now: Time,
    pub dice: fastrand::Rng,
    pub rates: Rates,
    pub trace: Trace,
    pub reached: Vec<&'static str>,
}

impl Context {
    pub fn strikes(&mut self, hazard: Hazard) -> bool {
        let per_mille = self.rates.of(hazard);
        per_mille > 0 && self.dice.u32(..1000) < per_mille
    }

    pub fn one_in(&mut self, cases: u32) -> bool {
        self.dice.u32(..cases) == 0
    }

    pub fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.dice.usize(..options.len())]
    }

    pub fn after(&mut self, delay: Range<Time>) -> Time {
        self.now + self.dice.u64(delay)
    }

    /// When something happens that usually happens at once.
    pub fn soon(&mut self) -> Time {
        if self.strikes(Hazard::Lag) { self.after(1..3000) } else { self.now }
    }

    pub fn reach(&mut self, situation: &'static str) {
        self.say(format_args!("* {situation}"));
        self.reached.push(situation);
    }

    pub fn say(&self, what: fmt::Arguments) {
        if self.trace == Trace::On {
            println!("{:>5}.{:03}  {what}", self.now / 1000, self.now % 1000);
        }
    }
}
