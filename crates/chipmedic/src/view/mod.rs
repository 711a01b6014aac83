//! The JSON of `status`, `events` and `explain`. Programs rely on it: fields may be added, never changed.

mod advice;
mod events;
mod explain;
mod prospects;
mod recovery;
pub mod treatment;

use std::{collections::BTreeMap, net::SocketAddr, time::Duration};

use chipmedic_core::{
    DeviceId, DeviceKind, DeviceView, Ending, Fault, Level, Mark, Persistence, Report, Sight, Snapshot,
    SourceName, WaitingOn, printable, shortened,
};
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
    pub is_simulated: bool,
    pub withdrawals: Withdrawals,
    pub listen: Option<SocketAddr>,
    pub config: watch::Receiver<ConfigState>,
    pub hook_errors: watch::Receiver<HookErrors>,
}

/// Why the withdraw hook's last run failed, for each device for which it did.
pub type HookErrors = BTreeMap<DeviceId, String>;

impl AgentInfo {
    pub fn hook_error(&self, view: &DeviceView) -> Option<String> {
        self.hook_errors.borrow().get(&view.device.info.id).filter(|_| !view.is_schedulable()).cloned()
    }

    /// Where only the hook keeps work away, its failure matters more than any other wait.
    pub fn waiting_kind(&self, view: &DeviceView) -> Option<&'static str> {
        let is_unfenced = self.withdrawals.of(view) == Withdrawal::Hook && self.hook_error(view).is_some();
        view.waiting_on.as_ref().map(|on| if is_unfenced { WaitingOn::Fence.kind() } else { on.kind() })
    }
}

/// What keeps new work off a device that is not schedulable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Withdrawal {
    #[default]
    Nothing,
    /// It is told of the fault, and its own rules decide.
    Nvsentinel,
    Hook,
    Kubernetes,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Withdrawals {
    pub gpus: Withdrawal,
    pub npus: Withdrawal,
}

impl Withdrawals {
    fn of(self, view: &DeviceView) -> Withdrawal {
        if is_npu(view) { self.npus } else { self.gpus }
    }
}

/// Why a device cannot be called sound, whatever its faults. It withdraws nothing, and lets nothing return.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Doubt {
    /// An old fault asked for a reset, and nothing shows that there was one.
    Unverified,
    /// It shows something that has not lasted long enough to be a fault.
    Pending,
    NoData,
}

impl Doubt {
    pub fn of(view: &DeviceView) -> Option<Self> {
        if view.marks().any(|mark| mark == Mark::Unverified) {
            Some(Doubt::Unverified)
        } else if !view.checks_in_doubt.is_empty() {
            Some(Doubt::Pending)
        } else {
            // Only DCGM reads switches, and a node may well go without it.
            let is_unread = view.checks_run.is_empty() && view.state != chipmedic_core::DeviceState::Healthy;
            (is_unread && view.device.info.kind == DeviceKind::Accelerator).then_some(Doubt::NoData)
        }
    }
}

/// Whether a device that was out must stay so, though no fault withdraws it.
pub fn is_unproven(view: &DeviceView, snapshot: &Snapshot) -> bool {
    match Doubt::of(view) {
        // A working driver will never give data on a device that an operator has excused from its list.
        Some(Doubt::NoData) => {
            view.listed_this_boot || snapshot.sources.values().any(|sight| *sight != Sight::Seeing)
        }
        doubt => doubt.is_some(),
    }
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
    #[serde(default)]
    pub simulated: bool,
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
    pub schedulable: bool,
    pub faults: Vec<FaultView>,
    /// The fault of a switch or of the node that keeps it out.
    #[serde(default)]
    pub withdrawn_by: Option<Culprit>,
    #[serde(default)]
    pub doubt: Option<Doubt>,
    #[serde(default)]
    pub hook_error: Option<String>,
    /// Why it is not back yet: for people, and as one word for programs.
    pub waiting_on: Option<String>,
    pub waiting_kind: Option<String>,
    #[serde(default)]
    pub reset_group: Vec<String>,
    #[serde(default)]
    pub reset_attempts: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Culprit {
    /// None for the node.
    pub device: Option<String>,
    pub code: chipmedic_core::Code,
}

impl Culprit {
    pub fn of(fault: &Fault) -> Self {
        Self { device: fault.device.as_ref().map(|device| device.name.clone()), code: fault.code.clone() }
    }
}

impl std::fmt::Display for Culprit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} on {}", self.code, self.device.as_deref().unwrap_or("the node"))
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct FaultView {
    pub code: chipmedic_core::Code,
    pub level: Level,
    pub since: Timestamp,
    pub message: String,
    pub meaning: String,
    pub ends: Ending,
    /// No source finds it any more, and it is held for a while in case it comes back.
    #[serde(default)]
    pub cleared: bool,
    pub count: u64,
    pub sources: Vec<SourceName>,
}

impl Status {
    pub fn of(agent: &AgentInfo, snapshot: &Snapshot) -> Self {
        // Programs take a null to mean that nothing is repaired. `waiting_kind` and `explain` answer anyway.
        let device = |view: &DeviceView| {
            let mut device = Device::of(view, snapshot, agent);
            device.waiting_on.take_if(|_| agent.mode != Mode::Recover && view.hold.is_none());
            device
        };
        Self {
            schema: 1,
            node: agent.node.clone(),
            mode: agent.mode,
            compat: agent.is_compat,
            simulated: agent.is_simulated,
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
    fn of(view: &DeviceView, snapshot: &Snapshot, agent: &AgentInfo) -> Self {
        let in_words = |on: &WaitingOn| match on {
            WaitingOn::Allocations if agent.withdrawals.of(view) != Withdrawal::Kubernetes => {
                "a fence: a reset needs Kubernetes, a withdraw hook or --unfenced".to_owned()
            }
            WaitingOn::Data if view.withdrawn_by.is_some() && !view.effects.withdrawn => {
                "that fault to end".to_owned()
            }
            _ => printable(&recovery::waiting_on(on, snapshot)),
        };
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
            withdrawn_by: view.withdrawn_by.as_ref().map(Culprit::of),
            doubt: Doubt::of(view),
            waiting_on: view.waiting_on.as_ref().map(in_words),
            hook_error: agent.hook_error(view),
            waiting_kind: agent.waiting_kind(view).map(str::to_owned),
            reset_group: mates.map(|other| other.device.name.clone()).collect(),
            reset_attempts: view.attempts,
        }
    }
}

fn is_npu(view: &DeviceView) -> bool {
    view.device.info.vendor == chipmedic_ascend::device::vendor()
}

/// The fault for which the device is withdrawn: its own worst, else a switch's or the node's.
pub fn cause(view: &DeviceView) -> Option<&Fault> {
    view.faults.iter().find(|fault| fault.withdraws()).or(view.withdrawn_by.as_ref())
}

/// Joins as many of the first parts as fit, and counts the rest.
pub fn fitting(parts: &[String], separator: &str, bytes_max: usize) -> String {
    let with = |shown: usize| {
        let (named, rest) = parts.split_at(shown);
        let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
        (named.join(separator), more)
    };
    let mut lines = (1..=parts.len().min(bytes_max)).rev().map(with);
    let fit = lines.find(|(named, more)| named.len() + more.len() <= bytes_max);
    let (named, more) = fit.unwrap_or_else(|| with(parts.len().min(1)));
    shortened(&named, bytes_max.saturating_sub(more.len())) + &more
}

fn name_of(id: &DeviceId, snapshot: &Snapshot) -> String {
    let view = snapshot.devices.iter().find(|view| view.device.info.id == *id);
    view.map_or_else(|| format!("device {id}"), |view| view.device.name.clone())
}

fn has_cleared(report: &Report) -> bool {
    report.ends == Ending::Clears && report.persistence == Persistence::Condition && !report.is_still_found()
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
        cleared: fault.reports.iter().all(has_cleared),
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
