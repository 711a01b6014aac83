//! What a vendor's probe is, and what it says to the agent that supervises it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Cursor, DeviceId, Input, Slice};

/// Code that calls a vendor library. It runs in a child process, so it may block or crash.
pub trait Probe {
    /// Polls once, and returns how long to wait before the next poll.
    fn poll(&mut self, uptime: Duration, send: &mut dyn FnMut(ProbeMessage)) -> Duration;

    /// Waits that long, or until the library delivers an event.
    fn rest(&mut self, pause: Duration);
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ProbeMessage {
    /// The named operation begins, and its deadline with it.
    Calling(String),
    /// No call runs until the next poll.
    Resting,
    /// A call hangs, and holds the devices until this process exits. Start the next probe after this long.
    Stuck(Duration),
    Input(Input),
    /// What the vendor's own outputs need to know of the hardware, as JSON. Sent when it changes.
    Description(String),
    /// What the next probe of this boot compares its first readings with, as JSON. It is not stored.
    Memo(String),
    /// What runs on the devices whose lists could be read. It only names the jobs that a fault hits.
    Processes(Vec<DeviceProcesses>),
    Statistic(Statistic),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeviceProcesses {
    pub device: DeviceId,
    /// Each id in the host's namespace, with the slice if the device is split.
    pub processes: Vec<(i32, Option<Slice>)>,
}

/// For metrics only.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Statistic {
    Call {
        name: String,
        took: Duration,
        failed: bool,
    },
    /// The library reported something that fits none of its checks.
    UnknownCheck,
}

/// What a new probe is told of its predecessors.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Handover {
    pub cursor: Option<Cursor>,
    pub after_hang: bool,
}
