//! Carries fault events from the library's thread to the probe's. It is global because the callback
//! has no argument for a context.

use std::{
    sync::{Condvar, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use super::abi;
use crate::hardware::LogicId;

/// Far more than a reset of every chip brings. What is lost beyond it is read from the code lists.
const EVENTS_MAX: usize = 1024;
/// Further room for events that repeat none in the batch, since no list has a one-off.
const NEWS_MAX: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Assertion {
    Occurred,
    Recovered,
    OneOff,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Minor,
    Major,
}

#[derive(Clone, Debug)]
pub struct Event {
    pub logic: LogicId,
    pub code: u64,
    pub assertion: Assertion,
    pub severity: Severity,
    pub name: Option<String>,
}

#[derive(Default)]
pub struct Batch {
    pub events: Vec<Event>,
    pub overflowed: bool,
}

static WAITING: Mutex<Batch> = Mutex::new(Batch { events: Vec::new(), overflowed: false });
static ARRIVAL: Condvar = Condvar::new();

fn waiting() -> MutexGuard<'static, Batch> {
    WAITING.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn put(raw: &abi::Event) {
    let Some(event) = decode(raw) else { return };
    let mut batch = waiting();
    let gist = |it: &Event| (it.logic, it.code, it.assertion, it.severity);
    let is_news = || batch.events.iter().all(|other| gist(other) != gist(&event));
    if batch.events.len() < EVENTS_MAX || (batch.events.len() < EVENTS_MAX + NEWS_MAX && is_news()) {
        batch.events.push(event);
    } else {
        batch.overflowed = true;
    }
    drop(batch);
    ARRIVAL.notify_all();
}

pub fn take() -> Batch {
    std::mem::take(&mut waiting())
}

/// Returns as soon as there is something to take.
pub fn wait(timeout: Duration) {
    drop(ARRIVAL.wait_timeout_while(waiting(), timeout, |batch| batch.events.is_empty()));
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
        severity: if fault.severity <= abi::SEVERITY_MINOR { Severity::Minor } else { Severity::Major },
        name: abi::text(&fault.name),
    })
}
