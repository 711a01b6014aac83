//! What the outputs store across restarts.

use std::collections::{BTreeMap, BTreeSet};

use chipmedic_agent::store::{AfterDamage, Document};
use chipmedic_ascend::hardware::PhysicalId;
use chipmedic_core::EventId;
use serde::{Deserialize, Serialize};

use crate::{faults::FaultLevel, node_health::Upgrade, plugin::cores::Claims};

/// After damage only the cluster's grades are kept. Without them, the faults that they grade would be lowered.
pub const DOCUMENT: Document<Memory> = Document::new(
    "mindcluster",
    AfterDamage::KeepPart(|json| {
        let fault_config = serde_json::from_str::<Memory>(json).ok()?.fault_config;
        serde_json::to_string(&Memory { fault_config, ..Memory::default() }).ok()
    }),
);

/// The outputs' state. Its serde form is stored, so it may only be added to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    /// The last good keys of the fault ConfigMap.
    pub fault_config: BTreeMap<String, String>,
    pub(crate) device_info: DeviceInfoMemory,
    pub(crate) events: EventMemory,
    #[serde(default)]
    pub(crate) vnpu_claims: Claims,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct DeviceInfoMemory {
    /// The chips that the ConfigMap is known to have listed as set aside. None until it has been read.
    pub separated: Option<BTreeSet<PhysicalId>>,
    /// The chips that were unhealthy at the last check.
    pub unhealthy: ChipSets,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ChipSets {
    pub chips: BTreeSet<PhysicalId>,
    pub networks: BTreeSet<PhysicalId>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct EventMemory {
    pub cursor: Option<EventId>,
    /// What Events have reported of each active fault, by its id.
    #[serde(rename = "told")]
    pub reported: BTreeMap<u64, Reported>,
    /// Events are named by their millisecond, so no two may share one.
    pub last_ms: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Reported {
    pub codes: BTreeMap<String, (Assertion, FaultLevel)>,
    pub upgrades: Vec<Upgrade>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Assertion {
    Occur,
    Recovery,
    Notice,
}
