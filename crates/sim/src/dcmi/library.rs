//! The library in one process: which functions it has, and how its calls block or fail.

use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use super::{Failure, Outcome, View, subscription::Subscription};
use crate::{
    ascend::operations::change,
    calls::{BLOCKED_POLL, attached_node},
    misbehave,
    node::{Event, Node, hardware_log},
    state::{
        DriverMode, State,
        ascend::{Model, Server},
    },
};

const SWITCH_PREFIX: &str = "lq_dcmi_";

/// The functions that an old driver lacks, without their `dcmi_` or `dcmiv2_` prefix.
const NEWER_FUNCTIONS: [&str; 5] = [
    "get_device_chip_info_v2",
    "get_mainboard_id",
    "subscribe_fault_event",
    "get_multi_die_policy",
    "set_multi_die_policy",
];

#[derive(Default)]
struct Library {
    node: Option<Node>,
    is_initialised: bool,
    subscriptions: Vec<Subscription>,
}

/// Locks the library's state. The lock is never held while a call blocks.
fn library() -> MutexGuard<'static, Library> {
    static LIBRARY: LazyLock<Mutex<Library>> = LazyLock::new(Mutex::default);
    LIBRARY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Makes `node` the one that this process's DCMI functions talk to, in place of `$CHIPMEDIC_SIM`.
///
/// The library starts afresh: subscriptions end, and it must be initialised again.
pub fn attach(node: Node) {
    *library() = Library { node: Some(node), ..Library::default() };
}

pub fn node() -> Outcome<Node> {
    attached_node(&mut library().node).ok_or(Failure::Internal)
}

pub fn has(server: &Server, function: &str) -> bool {
    if function.starts_with(SWITCH_PREFIX) {
        return server.switches.is_some();
    }
    let prefix = if server.model == Model::A5 { "dcmiv2_" } else { "dcmi_" };
    let is_lacking = |name| server.has_old_driver && NEWER_FUNCTIONS.contains(&name);
    function.strip_prefix(prefix).is_some_and(|name| !is_lacking(name))
}

pub fn init(function: &str) -> Outcome {
    reach_driver(&node()?, function)?;
    library().is_initialised = true;
    Ok(hardware_log::record(&node()?, Event::DriverOpened)?)
}

/// Runs the body of a C function, once the driver no longer blocks it.
pub fn call(function: &str, body: impl FnOnce(&View) -> Outcome) -> Outcome {
    let node = node()?;
    let state = reach_driver(&node, function)?;
    if !library().is_initialised {
        return Err(Failure::Internal);
    }
    let server = state.ascend.as_ref().ok_or(Failure::Unsupported)?;
    body(&View { node: &node, state: &state, server })
}

pub fn keep(subscription: Subscription) {
    library().subscriptions.push(subscription);
}

/// The state, after ending every timed fault and boot that is due.
pub fn current_state(node: &Node) -> Outcome<Arc<State>> {
    let state = node.state()?;
    let next_end = state.ascend.as_ref().and_then(Server::next_end);
    if next_end.is_none_or(|end| end > state.clock.now()) {
        return Ok(state);
    }
    change(node, |_| Ok(()))?;
    Ok(node.state()?)
}

/// No DCMI call has a time-out, so this waits for as long as the driver hangs.
pub fn reach_driver(node: &Node, function: &str) -> Outcome<Arc<State>> {
    loop {
        let state = current_state(node)?;
        // The shared object exports every function, whatever the node.
        if !state.ascend.as_ref().is_some_and(|server| has(server, function)) {
            return Err(Failure::Unsupported);
        }
        misbehave::begin_call(&state, function);
        let switches = state.ascend.as_ref().and_then(|server| server.switches.as_ref());
        match switches.filter(|_| function.starts_with(SWITCH_PREFIX)).map_or(state.driver, |it| it.driver) {
            DriverMode::Down => return Err(Failure::Internal),
            DriverMode::Crash => misbehave::crash(),
            DriverMode::Ok | DriverMode::Empty if !state.is_stalled(function) => return Ok(state),
            _ => std::thread::sleep(BLOCKED_POLL),
        }
    }
}
