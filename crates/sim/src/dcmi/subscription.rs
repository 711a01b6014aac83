//! The library's own thread, which follows the node's fault events and calls the subscriber.

use std::{
    io::{self, PipeWriter},
    os::fd::AsFd,
    time::Duration,
};

use super::{Failure, Outcome, library::current_state};
use crate::{
    ascend::events::{self, Event},
    node::{Node, StateWatch, hardware_log},
    state::{DriverMode, SECOND},
};

/// A subscription to events. Dropping it ends its thread.
pub struct Subscription {
    _hang_up: PipeWriter,
}

/// Calls `deliver` with each event from now on.
pub fn start(node: &Node, mut deliver: impl FnMut(Event) + Send + 'static) -> Outcome<Subscription> {
    let mut delivered = current_state(node)?.ascend.as_ref().ok_or(Failure::Unsupported)?.events_end;
    let subscription = follow(node.clone(), move |node| {
        let state = current_state(node)?;
        let server = state.ascend.as_ref().ok_or(Failure::Unsupported)?;
        if state.driver != DriverMode::Hang && delivered < server.events_end {
            events::read(node, delivered..server.events_end)?.into_iter().for_each(&mut deliver);
            delivered = server.events_end;
        }
        Ok(server.next_end().and_then(|end| {
            let simulated = (end - state.clock.now()).max(0) as f64 / SECOND as f64;
            Duration::try_from_secs_f64(simulated / state.clock.speed()).ok()
        }))
    })?;
    hardware_log::record(node, hardware_log::Event::DcmiSubscribe)?;
    Ok(subscription)
}

/// Runs `step` on a new thread: now, after each change of the node, and when the time that it returns is up.
/// The thread ends with the subscription, or when `step` fails.
pub fn follow(
    node: Node,
    mut step: impl FnMut(&Node) -> Outcome<Option<Duration>> + Send + 'static,
) -> Outcome<Subscription> {
    let spawn = || -> io::Result<Subscription> {
        let changes = StateWatch::of(&node)?;
        let (hang_up, writer) = io::pipe()?;
        std::thread::Builder::new().name("dcmi-events".to_owned()).spawn(move || {
            while step(&node).is_ok_and(|timeout| changes.wait(timeout, Some(hang_up.as_fd()))) {}
        })?;
        Ok(Subscription { _hang_up: writer })
    };
    spawn().map_err(|_| Failure::Internal)
}
