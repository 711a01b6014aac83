//! The part of `libdcgm` that lives in the client: its connections, and how its calls block or fail.

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use super::View;
use crate::{
    calls::{BLOCKED_POLL, attached_node},
    misbehave,
    node::{ConnectionLock, Event, Node, hardware_log},
    nvidia::{OpenDeviceFiles, procfs},
    state::{
        DriverMode, Micros, SECOND, State,
        dcgm::{ConnectionId, Engine, Failure, OnDisconnect, Outcome, Version},
    },
};

pub type Handle = usize;

pub const EMBEDDED_HANDLE: Handle = 0x7fff_ffff;
/// A handle that matches no connection.
const CLOSED_HANDLE: Handle = 0x7fff_fff0;

const REQUEST_TIMEOUT: Micros = 60 * SECOND;
const DEFAULT_CONNECT_TIMEOUT: Micros = 5 * SECOND;

#[derive(Default)]
struct Library {
    node: Option<Node>,
    is_initialised: bool,
    remote: Vec<ConnectionLock>,
    embedded: Option<(ConnectionLock, OpenDeviceFiles)>,
}

/// Locks the library's state. The lock is never held while a call blocks, so that others can disconnect.
fn library() -> MutexGuard<'static, Library> {
    static LIBRARY: LazyLock<Mutex<Library>> = LazyLock::new(Mutex::default);
    LIBRARY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Makes `node` the one that this process's DCGM functions talk to, in place of `$CHIPMEDIC_SIM`.
///
/// The library starts afresh: earlier connections close, and `dcgmInit` is needed again.
pub fn attach(node: Node) {
    *library() = Library { node: Some(node), ..Library::default() };
}

fn node() -> Outcome<Node> {
    let node = attached_node(&mut library().node);
    node.filter(|node| node.has_gpus() && node.has_dcgm()).ok_or(Failure::InitError)
}

fn initialised_node() -> Outcome<Node> {
    let is_initialised = library().is_initialised;
    if is_initialised { node() } else { Err(Failure::Uninitialized) }
}

pub fn version() -> Outcome<Version> {
    Ok(node()?.state()?.dcgm.version)
}

pub fn log(event: Event) -> Outcome {
    Ok(hardware_log::record(&initialised_node()?, event)?)
}

pub fn init() -> Outcome {
    run_locally("dcgmInit")?;
    library().is_initialised = true;
    Ok(())
}

pub fn shutdown() -> Outcome {
    run_locally("dcgmShutdown")?;
    let node = node()?;
    attach(node.clone());
    catch_up(&node)
}

/// Runs a function that needs no engine. Only `sim stall` can block it, and it has no time-out.
pub fn run_locally(function: &str) -> Outcome {
    wait(&node()?, |state, _| (!state.is_stalled(function)).then_some(Ok(())))
}

pub fn connect(function: &str, timeout_ms: u32, on_disconnect: OnDisconnect) -> Outcome<Handle> {
    let node = initialised_node()?;
    let timeout = match timeout_ms {
        0 => DEFAULT_CONNECT_TIMEOUT,
        _ => Micros::from(timeout_ms) * 1000,
    };
    let answered = wait(&node, |state, waited| {
        if state.driver == DriverMode::Down {
            (waited >= timeout).then_some(Err(Failure::ConnectionNotValid))
        } else if blocks(state, function) {
            // The socket opens, then two login requests time out in turn.
            (waited >= 2 * REQUEST_TIMEOUT).then_some(Err(Failure::Timeout))
        } else {
            Some(Ok(()))
        }
    });
    if answered == Err(Failure::Timeout) {
        // DCGM reports success after those time-outs, with a handle that does not work.
        return Ok(CLOSED_HANDLE);
    }
    answered?;
    let lock = node.update(|state, _| -> Outcome<_> {
        Ok(ConnectionLock::take(&node.connections_dir(), state.dcgm.connect(on_disconnect)?)?)
    })?;
    let handle = lock.connection;
    library().remote.push(lock);
    Ok(handle)
}

pub fn disconnect(handle: Handle) -> Outcome {
    let node = initialised_node()?;
    run_locally("dcgmDisconnect")?;
    library().remote.retain(|lock| lock.connection != handle);
    catch_up(&node)
}

pub fn start_embedded() -> Outcome<Handle> {
    let node = initialised_node()?;
    wait(&node, |state, _| match state.driver {
        DriverMode::Down => Some(Err(Failure::InitError)),
        _ => (!blocks(state, "dcgmStartEmbedded")).then_some(Ok(())),
    })?;
    let state = node.state()?;
    if !connection_of(EMBEDDED_HANDLE).is_ok_and(|id| state.dcgm.serving(id).is_ok()) {
        let lock = node.update(|state, now| {
            ConnectionLock::take(&node.connections_dir(), state.dcgm.embed(&state.devices, now))
        })?;
        library().embedded = Some((lock, procfs::open_files(&node, &state.devices)?));
    }
    Ok(EMBEDDED_HANDLE)
}

pub fn stop_embedded(handle: Handle) -> Outcome {
    let node = initialised_node()?;
    if handle != EMBEDDED_HANDLE {
        return Err(Failure::BadParameter);
    }
    wait(&node, |state, _| (!blocks(state, "dcgmStopEmbedded")).then_some(Ok(())))?;
    library().embedded = None;
    catch_up(&node)
}

/// A call that has reached its engine.
pub struct Request {
    node: Node,
    connection: ConnectionId,
}

impl Request {
    /// Blocks for as long as the engine does not answer.
    pub fn send(function: &str, handle: Handle) -> Outcome<Self> {
        let node = initialised_node()?;
        let connection = connection_of(handle)?;
        let has_new_gpus = wait(&node, |state, waited| match state.dcgm.serving(connection) {
            Err(failure) => Some(Err(failure)),
            Ok(engine) if !blocks(state, function) => {
                Some(Ok(!engine.unknown_gpus(&state.devices, state.clock.now()).is_empty()))
            }
            Ok(_) if handle == EMBEDDED_HANDLE => None,
            Ok(_) => (waited >= REQUEST_TIMEOUT).then_some(Err(Failure::Timeout)),
        })?;
        if has_new_gpus {
            catch_up(&node)?;
        }
        Ok(Self { node, connection })
    }

    pub fn read<T>(&self, answer: impl FnOnce(&View) -> Outcome<T>) -> Outcome<T> {
        let state = self.node.state()?;
        answer(&View::new(&state, self.connection, state.clock.now())?)
    }

    /// Like `read`, for a client that will resume from the view's time and must miss no earlier sample.
    pub fn read_settled<T>(&self, answer: impl FnOnce(&View) -> Outcome<T>) -> Outcome<T> {
        let (state, now) = self.node.settled_state()?;
        answer(&View::new(&state, self.connection, now)?)
    }

    /// Works out a change from the view, then applies it to the engine, under one lock.
    pub fn write<P, T>(
        &self,
        plan: impl FnOnce(&View) -> Outcome<P>,
        apply: impl FnOnce(&mut Engine, P) -> Outcome<T>,
    ) -> Outcome<T> {
        self.node.update(|state, now| {
            let plan = plan(&View::new(state, self.connection, now)?)?;
            apply(state.dcgm.serving_mut(self.connection)?, plan)
        })
    }
}

fn connection_of(handle: Handle) -> Outcome<ConnectionId> {
    let library = library();
    let lock = match handle {
        EMBEDDED_HANDLE => library.embedded.as_ref().map(|(lock, _)| lock),
        _ => library.remote.iter().find(|lock| lock.connection == handle),
    };
    lock.map(|lock| lock.connection).ok_or(Failure::ConnectionNotValid)
}

/// Every update starts by noticing closed connections and new GPUs, so an empty one does just that.
fn catch_up(node: &Node) -> Outcome {
    node.update(|_, _| Ok(()))
}

/// Polls `verdict` with the state and the simulated time waited so far, until it returns an outcome.
fn wait<T>(node: &Node, verdict: impl Fn(&State, Micros) -> Option<Outcome<T>>) -> Outcome<T> {
    let began = node.clock()?.now();
    loop {
        let state = node.state()?;
        if let Some(outcome) = verdict(&state, state.clock.now() - began) {
            return outcome;
        }
        std::thread::sleep(BLOCKED_POLL);
    }
}

/// Whether a call into the engine must wait. Under `driver crash` it does not return at all.
fn blocks(state: &State, function: &str) -> bool {
    if state.driver == DriverMode::Crash {
        misbehave::crash();
    }
    misbehave::begin_call(state, function);
    state.driver == DriverMode::Hang || state.is_stalled(function)
}
