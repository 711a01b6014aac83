//! What NVML keeps in its client: the list of GPUs, the event sets, and how its calls block or fail.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use crate::{
    calls::{BLOCKED_POLL, attached_node},
    error::Error,
    misbehave,
    node::{Node, StateWatch},
    nvidia::{OpenDeviceFiles, module, procfs},
    state::{DriverMode, Presence, State, nvidia::XidEvent},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Failure {
    Uninitialized = 1,
    InvalidArgument = 2,
    NotSupported = 3,
    NotFound = 6,
    InsufficientSize = 7,
    DriverNotLoaded = 9,
    Timeout = 10,
    CorruptedInforom = 14,
    GpuIsLost = 15,
    ResetRequired = 16,
    InUse = 19,
    InsufficientResources = 23,
    VersionMismatch = 25,
    Unknown = 999,
}

impl From<Error> for Failure {
    fn from(_: Error) -> Self {
        Self::Unknown
    }
}

pub type Outcome<T = ()> = Result<T, Failure>;

struct Session {
    inits: u32,
    /// The device slot behind each NVML index. A GPU that disappears keeps its index.
    slots: Vec<usize>,
    /// For each event set, the slots of its GPUs, each with the serial number after which Xids are new.
    sets: BTreeMap<usize, BTreeMap<usize, u64>>,
    /// The watch on the state, made at the first wait for an event.
    changes: Option<Arc<StateWatch>>,
    _open_files: OpenDeviceFiles,
}

struct Library {
    node: Option<Node>,
    session: Option<Session>,
}

/// Locks the library's state. The lock is never held while a call blocks.
fn library() -> MutexGuard<'static, Library> {
    static LIBRARY: Mutex<Library> = Mutex::new(Library { node: None, session: None });
    LIBRARY.lock().unwrap_or_else(PoisonError::into_inner)
}

fn in_session<T>(work: impl FnOnce(&mut Session) -> Outcome<T>) -> Outcome<T> {
    work(library().session.as_mut().ok_or(Failure::Uninitialized)?)
}

/// Makes `node` the one that this process's NVML functions talk to, in place of `$CHIPMEDIC_SIM`.
pub fn attach(node: Node) {
    *library() = Library { node: Some(node), session: None };
}

pub fn node() -> Outcome<Node> {
    attached_node(&mut library().node).ok_or(Failure::DriverNotLoaded)
}

/// The state, once the call has got through to the driver and `blocks` no longer holds.
pub fn reach(function: &str, blocks: impl Fn(&State) -> bool) -> Outcome<Arc<State>> {
    let node = node()?;
    loop {
        let state = node.state()?;
        misbehave::begin_call(&state, function);
        match state.nvidia.nvml {
            _ if !state.has_gpus() => return Err(Failure::DriverNotLoaded),
            DriverMode::Down => return Err(Failure::DriverNotLoaded),
            DriverMode::Crash => misbehave::crash(),
            DriverMode::Hang => {}
            _ if state.is_stalled(function) || blocks(&state) => {}
            DriverMode::Ok | DriverMode::Empty => return Ok(state),
        }
        std::thread::sleep(BLOCKED_POLL);
    }
}

pub fn init() -> Outcome {
    let state = reach("nvmlInit_v2", |_| false)?;
    module::start_stopped_gpus(&node()?, &state)?;
    let _open_files = procfs::open_files(&node()?, &state.devices)?;
    let fresh = Session { inits: 0, slots: Vec::new(), sets: BTreeMap::new(), changes: None, _open_files };
    library().session.get_or_insert(fresh).inits += 1;
    slots(&state).map(drop)
}

pub fn shutdown() -> Outcome {
    in_session(|session| {
        session.inits -= 1;
        Ok(())
    })?;
    library().session.take_if(|session| session.inits == 0);
    Ok(())
}

pub fn slots(state: &State) -> Outcome<Vec<usize>> {
    let now = state.clock.now();
    in_session(|session| {
        for (slot, device) in state.devices.iter().enumerate() {
            let is_listed = matches!(device.presence(now), Presence::Present | Presence::Lost);
            if device.is_gpu() && is_listed && !session.slots.contains(&slot) {
                session.slots.push(slot);
            }
        }
        Ok(if state.nvidia.nvml == DriverMode::Empty { Vec::new() } else { session.slots.clone() })
    })
}

pub fn create_set(function: &str) -> Outcome<usize> {
    reach(function, |_| false)?;
    in_session(|session| {
        let set = session.sets.keys().last().map_or(1, |last| last + 1);
        session.sets.insert(set, BTreeMap::new());
        Ok(set)
    })
}

pub fn free_set(set: usize) -> Outcome {
    in_session(|session| session.sets.remove(&set).map(drop).ok_or(Failure::InvalidArgument))
}

pub fn register(set: usize, slot: usize, state: &State) -> Outcome {
    in_session(|session| {
        let gpus = session.sets.get_mut(&set).ok_or(Failure::InvalidArgument)?;
        gpus.entry(slot).or_insert(state.nvidia.last_serial());
        Ok(())
    })
}

/// Waits for the set's next Xid, in real time. A set with a lost GPU fails once its events are read.
pub fn wait(set: usize, timeout: Duration) -> Outcome<XidEvent> {
    let (began, node) = (Instant::now(), node()?);
    let changes = in_session(|session| {
        let changes = session.changes.take().map_or_else(|| StateWatch::of(&node).map(Arc::new), Ok);
        Ok(Arc::clone(session.changes.insert(changes.map_err(|_| Failure::Unknown)?)))
    })?;
    loop {
        // A hung driver sends no events, and the wait for them still ends.
        let state = node.state()?;
        let event = in_session(|session| {
            let gpus = session.sets.get_mut(&set).ok_or(Failure::InvalidArgument)?;
            let is_new = |event: &&XidEvent| gpus.get(&event.slot).is_some_and(|seen| event.serial > *seen);
            let event = state.nvidia.xids.iter().find(is_new).filter(|_| state.nvidia.nvml == DriverMode::Ok);
            if let Some(event) = event {
                let first = event.serial - u64::from(event.repeats);
                gpus.entry(event.slot).and_modify(|seen| *seen = first.max(*seen + 1));
            } else if gpus.keys().any(|slot| !state.devices[*slot].answers(state.clock.now())) {
                return Err(Failure::GpuIsLost);
            }
            Ok(event.copied())
        })?;
        match (event, timeout.checked_sub(began.elapsed())) {
            (Some(event), _) => return Ok(event),
            (None, Some(left)) => _ = changes.wait(Some(left), None),
            (None, None) => return Err(Failure::Timeout),
        }
    }
}
