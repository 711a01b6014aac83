//! What the outputs share, and what they store.

use std::{collections::BTreeMap, sync::Arc};

use chipmedic_agent::{
    engine::EngineHandle,
    store::{AfterDamage, Document},
};
use chipmedic_ascend::{backend::Switches, hardware::Hardware};
use chipmedic_core::{Input, Update};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::{
    Options, Slicing, device_info, events,
    names::{Customization, Names},
    node_health::HealthFeed,
    plugin::cores,
};

/// After damage only the cluster's grades are kept. Without them, the faults that they grade would be lowered.
pub const DOCUMENT: Document<Memory> = Document::new(
    "mindcluster",
    AfterDamage::KeepPart(|json| {
        let fault_config = serde_json::from_str::<Memory>(json).ok()?.fault_config;
        serde_json::to_string(&Memory { fault_config, ..Memory::default() }).ok()
    }),
);

/// What outlives the agent. Its serde form is stored, so it may only be added to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    /// The last good keys of the fault ConfigMap.
    pub fault_config: BTreeMap<String, String>,
    pub(crate) device_info: device_info::Memory,
    pub(crate) events: events::Memory,
    #[serde(default)]
    pub(crate) vnpu_claims: cores::Claims,
}

/// What the outputs share.
pub(crate) struct Context {
    pub engine: EngineHandle,
    pub options: Arc<Options>,
    pub customization: Arc<Customization>,
    pub health_feed: HealthFeed,
    pub switches: watch::Receiver<Switches>,
    pub switch_table: watch::Sender<device_info::SwitchTable>,
    pub memory: watch::Sender<Memory>,
}

impl Context {
    pub fn names(&self, hardware: &Hardware) -> Names {
        if self.options.slicing == Slicing::DynamicVnpus {
            return Names::new(&cores::unsplit(hardware), &self.options, &self.customization);
        }
        Names::new(hardware, &self.options, &self.customization)
    }

    /// These two return once what follows is published.
    pub async fn tell(&self, input: Input) {
        self.engine.input(&chipmedic_ascend::source(), input).await;
        self.engine.settle().await;
    }

    pub async fn update(&self, update: Update) {
        self.engine.update(update).await;
        self.engine.settle().await;
    }

    pub fn recall(&self) -> Memory {
        self.memory.borrow().clone()
    }

    pub fn remember(&self, change: impl FnOnce(&mut Memory)) {
        self.memory.send_if_modified(|memory| {
            let before = memory.clone();
            change(memory);
            *memory != before
        });
    }
}
