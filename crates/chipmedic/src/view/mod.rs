//! The JSON of `status`, `events` and `explain`. Programs rely on it: fields may be added, never changed.

mod events;
mod explain;
mod recovery;
pub mod treatment;

use std::{net::SocketAddr, time::Duration};

use chipmedic_core::{DeviceId, DeviceView, Ending, Fault, Level, Sight, Snapshot, SourceName, printable};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

pub use self::{
    events::{EventKind, EventView},
    explain::{CodeExplanation, DeviceExplanation},
    recovery::{list, timeless, waiting_on},
};
use crate::config::Mode;

#[derive(Clone, Debug)]
pub struct AgentInfo {
    pub node: String,
    pub mode: Mode,
    pub is_compat: bool,
    pub listen: Option<SocketAddr>,
    pub config: watch::Receiver<ConfigState>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ConfigState {
    pub file: Option<String>,
    /// Why the file as it is now was not reloaded.
    pub error: Option<String>,
    /// The keys that have changed since the start.
    pub needs_restart: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    schema: u32,
    pub node: String,
    pub mode: Mode,
    #[serde(default)]
    pub compat: bool,
    pub version: String,
    listen: Option<SocketAddr>,
    pub sources: Vec<Source>,
    pub devices: Vec<Device>,
    pub node_faults: Vec<FaultView>,
    #[serde(default)]
    pub config: ConfigState,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Source {
    pub name: SourceName,
    pub state: SourceState,
    pub reason: Option<String>,
    pub since: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SourceState {
    Ok,
    Blind,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Device {
    pub name: String,
    pub id: DeviceId,
    vendor: chipmedic_core::Vendor,
    pub kind: chipmedic_core::DeviceKind,
    pub model: Option<String>,
    pub pci: Option<chipmedic_core::PciAddress>,
    pub state: chipmedic_core::DeviceState,
    schedulable: bool,
    pub faults: Vec<FaultView>,
    /// Why it is not back yet: for people, and as one word for programs.
    pub waiting_on: Option<String>,
    pub waiting_kind: Option<String>,
    #[serde(default)]
    pub reset_group: Vec<String>,
    #[serde(default)]
    pub reset_attempts: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct FaultView {
    pub code: chipmedic_core::Code,
    pub level: Level,
    pub since: Timestamp,
    pub message: String,
    pub meaning: String,
    pub ends: Ending,
    pub count: u64,
    pub sources: Vec<SourceName>,
}

impl Status {
    pub fn of(agent: &AgentInfo, snapshot: &Snapshot) -> Self {
        // Programs take a null to mean that nothing is repaired. `waiting_kind` and `explain` answer anyway.
        let device = |view: &DeviceView| {
            let mut device = Device::of(view, snapshot);
            device.waiting_on.take_if(|_| agent.mode != Mode::Recover && view.care.is_none());
            device
        };
        Self {
            schema: 1,
            node: agent.node.clone(),
            mode: agent.mode,
            compat: agent.is_compat,
            version: crate::VERSION.to_owned(),
            listen: agent.listen,
            sources: snapshot.sources.iter().map(|(name, sight)| source(name, sight)).collect(),
            devices: snapshot.devices.iter().map(device).collect(),
            node_faults: snapshot.node_faults.iter().map(fault).collect(),
            config: agent.config.borrow().clone(),
        }
    }

    /// Whether more has changed than the time that is left of a wait.
    pub fn is_news_after(&self, earlier: &Self) -> bool {
        let timeless = |status: &Self| {
            let mut json = serde_json::to_value(status).unwrap_or_default();
            for (index, device) in status.devices.iter().enumerate() {
                json["devices"][index]["waiting_on"] =
                    device.waiting_on.as_deref().map(recovery::timeless).into();
            }
            json
        };
        timeless(self) != timeless(earlier)
    }
}

fn source(name: &SourceName, sight: &Sight) -> Source {
    let (state, reason, since) = match sight {
        Sight::Seeing => (SourceState::Ok, None, None),
        Sight::Starting => (SourceState::Blind, Some("starting".to_owned()), None),
        Sight::Blind { cause, since, .. } => (SourceState::Blind, Some(cause.to_string()), Some(*since)),
    };
    Source { name: name.clone(), state, reason, since }
}

impl Device {
    fn of(view: &DeviceView, snapshot: &Snapshot) -> Self {
        let info = view.device.info.clone();
        let mates = snapshot.devices.iter().filter(|other| view.group.contains(&other.device.info.id));
        Self {
            name: view.device.name.clone(),
            id: info.id,
            vendor: info.vendor,
            kind: info.kind,
            model: info.model,
            pci: info.pci,
            state: view.state,
            schedulable: view.is_schedulable(),
            faults: view.faults.iter().map(fault).collect(),
            waiting_on: view.waiting_on.as_ref().map(|on| printable(&recovery::waiting_on(on, snapshot))),
            waiting_kind: view.waiting_on.as_ref().map(|on| on.kind().to_owned()),
            reset_group: mates.map(|other| other.device.name.clone()).collect(),
            reset_attempts: view.attempts,
        }
    }
}

fn name_of(id: &DeviceId, snapshot: &Snapshot) -> String {
    let view = snapshot.devices.iter().find(|view| view.device.info.id == *id);
    view.map_or_else(|| format!("device {id}"), |view| view.device.name.clone())
}

fn fault(fault: &Fault) -> FaultView {
    let mut sources: Vec<SourceName> = fault.reports.iter().map(|report| report.source.clone()).collect();
    sources.sort();
    sources.dedup();
    FaultView {
        code: fault.code.clone(),
        level: fault.level,
        since: fault.since,
        message: fault.message.clone(),
        meaning: fault.meaning.clone(),
        ends: fault.ends,
        count: fault.count(),
        sources,
    }
}

/// In its largest unit: `45s`, `12m`, `3h`, `8d`.
pub fn roughly(time: Duration) -> String {
    match time.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}
