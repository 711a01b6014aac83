//! Carries fault events from a library's thread to the probe's. An inbox is global because the callback
//! has no argument for a context.

use std::{
    sync::{Condvar, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use super::abi;
use crate::{hardware::LogicId, switches::Alarm};

/// Far more than a reset of every chip brings. What is lost beyond it is read from the lists.
const EVENTS_MAX: usize = 1024;
/// Further room for events that repeat none in the batch, since no list has a one-off.
const DISTINCT_MAX: usize = 1024;

pub static OF_CHIPS: Inbox<Event> = Inbox::new(|a, b| {
    (a.logic, a.code, a.assertion, a.is_minor) == (b.logic, b.code, b.assertion, b.is_minor)
});
/// The port is left out, so that one code on every port leaves room for another.
pub static OF_SWITCHES: Inbox<Alarm> = Inbox::new(|a, b| (a.code(), a.assertion) == (b.code(), b.assertion));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Assertion {
    Occurred,
    Recovered,
    OneOff,
}

#[derive(Clone, Debug)]
pub struct Event {
    pub logic: LogicId,
    pub code: u64,
    pub assertion: Assertion,
    pub is_minor: bool,
    pub name: Option<String>,
}

pub struct Batch<T> {
    pub events: Vec<T>,
    pub overflowed: bool,
}

impl<T> Batch<T> {
    const EMPTY: Self = Self { events: Vec::new(), overflowed: false };
}

pub struct Inbox<T> {
    waiting: Mutex<Batch<T>>,
    arrival: Condvar,
    is_repeat: fn(&T, &T) -> bool,
}

impl<T> Inbox<T> {
    const fn new(is_repeat: fn(&T, &T) -> bool) -> Self {
        Self { waiting: Mutex::new(Batch::EMPTY), arrival: Condvar::new(), is_repeat }
    }

    fn waiting(&self) -> MutexGuard<'_, Batch<T>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn put(&self, event: T) {
        let mut batch = self.waiting();
        let is_distinct = || !batch.events.iter().any(|other| (self.is_repeat)(other, &event));
        if batch.events.len() < EVENTS_MAX
            || (batch.events.len() < EVENTS_MAX + DISTINCT_MAX && is_distinct())
        {
            batch.events.push(event);
        } else {
            batch.overflowed = true;
        }
        drop(batch);
        self.arrival.notify_all();
    }

    pub fn take(&self) -> Batch<T> {
        std::mem::replace(&mut self.waiting(), Batch::EMPTY)
    }

    /// Returns as soon as there is something to take.
    pub fn wait(&self, timeout: Duration) {
        drop(self.arrival.wait_timeout_while(self.waiting(), timeout, |batch| batch.events.is_empty()));
    }
}

pub fn put(raw: &abi::Event) {
    decode(raw).into_iter().for_each(|event| OF_CHIPS.put(event));
}

fn decode(raw: &abi::Event) -> Option<Event> {
    let fault = Some(&raw.fault).filter(|fault| raw.kind == abi::EVENT_FAULT && fault.code != 0)?;
    let assertion = match fault.assertion {
        abi::OCCURRED => Assertion::Occurred,
        abi::RECOVERED => Assertion::Recovered,
        abi::ONE_OFF => Assertion::OneOff,
        _ => return None,
    };
    Some(Event {
        logic: LogicId(fault.logic_id.into()),
        code: fault.code.into(),
        assertion,
        is_minor: fault.severity <= abi::SEVERITY_MINOR,
        name: abi::text(&fault.name),
    })
}
