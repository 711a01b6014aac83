//! The JSON of `report`. A [`Capture`] and a [`CountersView`] are stored too.

use std::collections::BTreeMap;

use chipmedic_core::{Code, DeviceId, DeviceKind, DeviceState, IncidentId, PciAddress, Vendor};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{IncidentFaultView, IncidentOutcome, TestView};

/// A board's counters by name. One that the driver did not give is left out.
pub type Counts = BTreeMap<String, u64>;

#[derive(Debug, Serialize, Deserialize)]
pub struct BoardReport {
    pub node: String,
    pub as_of: Timestamp,
    pub history_since: Timestamp,
    /// The short name that it has, or had last.
    pub device: String,
    pub device_id: DeviceId,
    pub device_kind: DeviceKind,
    pub vendor: Vendor,
    pub model: Option<String>,
    pub pci: Option<PciAddress>,
    /// None if the node no longer has the board.
    pub state: Option<DeviceState>,
    /// When another board was first seen in its slot.
    pub replaced: Option<Timestamp>,
    pub facts: BTreeMap<String, String>,
    /// The last that could be read.
    pub counters: Option<CountersView>,
    /// Why the board could not be read for this report.
    pub problem: Option<String>,
    /// None if its vendor's criteria are not known.
    pub rma: Option<RmaView>,
    /// The oldest first, as are the tests.
    pub incidents: Vec<ReportedIncident>,
    /// How many are left out.
    pub older_incidents: usize,
    pub tests: Vec<ReportedTest>,
    pub earlier_boards: Vec<EarlierBoard>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CountersView {
    pub time: Timestamp,
    pub values: Counts,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RmaView {
    pub verdict: RmaVerdict,
    pub criteria: Vec<CriterionView>,
    pub confirmation: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CriterionView {
    pub name: String,
    pub rule: String,
    pub verdict: RmaVerdict,
}

/// The greatest of the criteria's verdicts is the board's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RmaVerdict {
    NotMet,
    NotKnown,
    Met,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ReportedIncident {
    pub id: IncidentId,
    pub device: String,
    /// False if only its slot and its time say that it was this board's.
    pub is_board_known: bool,
    pub code: Code,
    pub meaning: String,
    pub began: Timestamp,
    pub ended: Option<Timestamp>,
    pub outcome: IncidentOutcome,
    pub faults: Vec<IncidentFaultView>,
    pub repairs: Vec<RepairStep>,
    pub kernel_lines: Vec<String>,
    /// Lines between the first and the last are left out.
    pub are_lines_cut: bool,
    pub log_problem: Option<String>,
    pub captures: Vec<Capture>,
    pub runs: Vec<ReportedRun>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RepairStep {
    pub time: Timestamp,
    pub step: String,
}

/// The counters at one moment of an incident.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Capture {
    pub moment: Moment,
    pub time: Timestamp,
    pub counters: Counts,
    /// Why there are none.
    pub problem: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Moment {
    /// The last reading of a board that the fault made unreadable.
    BeforeFault,
    Fault,
    BeforeReset,
    BeforeReboot,
}

/// One run of the command of `[evidence]`.
#[derive(Debug, Serialize, Deserialize)]
pub struct ReportedRun {
    pub time: Timestamp,
    pub outcome: String,
    /// Where the bundle has its files, and how many are kept.
    pub folder: String,
    pub files: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ReportedTest {
    pub time: Timestamp,
    #[serde(flatten)]
    pub test: TestView,
}

/// A board that was in the same slot before.
#[derive(Debug, Serialize, Deserialize)]
pub struct EarlierBoard {
    /// What `report` takes for it.
    pub name: String,
    pub replaced: Timestamp,
}
