//! What the outputs share.

use std::{collections::BTreeSet, sync::Arc};

use chipmedic_agent::engine::EngineHandle;
use chipmedic_ascend::{
    backend::{Hints, Switches},
    hardware::Hardware,
};
use chipmedic_core::{Devices, Input, RecoveryId, Update};
use tokio::sync::watch;

use crate::{
    Memory, Options,
    faults::SwitchTable,
    names::{Customization, Names},
    node_health::HealthFeed,
    plugin::InUse,
};

pub(crate) struct Context {
    pub engine: EngineHandle,
    pub options: Arc<Options>,
    pub customization: Arc<Customization>,
    pub health_feed: HealthFeed,
    pub switches: watch::Receiver<Switches>,
    pub hints: Hints,
    pub memory: watch::Sender<Memory>,
    pub switch_table: watch::Sender<SwitchTable>,
    pub facts: watch::Sender<NodeFacts>,
    pub in_use: watch::Sender<Option<InUse>>,
    /// True once the engine grades by the fault ConfigMap, or that is known not to exist.
    pub graded: watch::Sender<bool>,
    /// True once the engine knows which chips the device-info ConfigMap has set aside.
    pub adopted: watch::Sender<bool>,
    /// What the device-info ConfigMap is known to show of the spared chips, and of the fences.
    pub announced_spared: watch::Sender<Devices>,
    pub announced_fences: watch::Sender<BTreeSet<RecoveryId>>,
}

/// What we read from the node.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct NodeFacts {
    pub address: Option<String>,
    /// None until the node has been read.
    pub labelled_infer: Option<bool>,
}

impl Context {
    pub fn names(&self, hardware: &Hardware) -> Names {
        Names::lasting(hardware, &self.options, &self.customization)
    }

    /// Like `update`, it returns once the engine has published the result.
    pub async fn tell(&self, input: Input) {
        self.engine.input(&chipmedic_ascend::source(), input).await;
        self.engine.settle().await;
    }

    pub async fn update(&self, update: Update) {
        self.engine.update(update).await;
        self.engine.settle().await;
    }

    pub fn stored(&self) -> Memory {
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
