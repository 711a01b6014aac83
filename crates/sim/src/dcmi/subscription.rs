//! The library's own thread, which follows the node's fault events and calls the subscriber.

use std::{
    io::{self, PipeReader, PipeWriter},
    os::fd::AsFd,
    time::Duration,
};

use super::{
    library::current_state,
    status::{Failure, Outcome},
};
use crate::{
    ascend::events::{self, Event},
    node::{Node, StateWatch, hardware_log},
    state::{DriverMode, SECOND, State},
};

/// A subscription to events. Dropping it ends its thread.
pub struct Subscription {
    _hang_up: PipeWriter,
}

struct Follower {
    node: Node,
    changes: StateWatch,
    hang_up: PipeReader,
    /// The offset in the event file up to which events have been delivered.
    position: u64,
}

/// Calls `deliver` with each event from now on.
pub fn start(node: &Node, deliver: impl FnMut(Event) + Send + 'static) -> Outcome<Subscription> {
    let position = current_state(node)?.ascend.as_ref().ok_or(Failure::Unsupported)?.events_end;
    let subscription = spawn(node, position, move |follower| follower.run(deliver))?;
    hardware_log::record(node, hardware_log::Event::DcmiSubscribe)?;
    Ok(subscription)
}

/// Calls `callback` with the node's state, now and after each change.
pub fn on_each_state(
    node: &Node,
    mut callback: impl FnMut(&State) + Send + 'static,
) -> Outcome<Subscription> {
    spawn(node, 0, move |follower| {
        loop {
            callback(&*follower.node.state()?);
            if !follower.sleep(None) {
                return Ok(());
            }
        }
    })
}

fn spawn(
    node: &Node,
    position: u64,
    run: impl FnOnce(Follower) -> Outcome + Send + 'static,
) -> Outcome<Subscription> {
    let spawn = || -> io::Result<Subscription> {
        let changes = StateWatch::of(node)?;
        let (hang_up, writer) = io::pipe()?;
        let follower = Follower { node: node.clone(), changes, hang_up, position };
        std::thread::Builder::new().name("dcmi-events".to_owned()).spawn(move || run(follower))?;
        Ok(Subscription { _hang_up: writer })
    };
    spawn().map_err(|_| Failure::Internal)
}

impl Follower {
    /// Ends with the subscription, or when the node's folder is gone.
    fn run(mut self, mut deliver: impl FnMut(Event)) -> Outcome {
        loop {
            let state = current_state(&self.node)?;
            let server = state.ascend.as_ref().ok_or(Failure::Unsupported)?;
            if state.driver != DriverMode::Hang && self.position < server.events_end {
                events::read(&self.node, self.position..server.events_end)?
                    .into_iter()
                    .for_each(&mut deliver);
                self.position = server.events_end;
            }
            let until_next_end = server.next_end().and_then(|end| {
                let simulated = (end - state.clock.now()).max(0) as f64 / SECOND as f64;
                Duration::try_from_secs_f64(simulated / state.clock.speed()).ok()
            });
            if !self.sleep(until_next_end) {
                return Ok(());
            }
        }
    }

    /// Waits for a change or the time-out, and says whether the subscription is still active.
    fn sleep(&self, timeout: Option<Duration>) -> bool {
        self.changes.wait(timeout, Some(self.hang_up.as_fd()))
    }
}
