//! Tells the core which NPUs are reset together, and how long its waits are.

use chipmedic_agent::{
    config::recovery::{Grace, RecoverySection},
    engine::EngineHandle,
};
use chipmedic_core::Update;
use tokio::sync::watch;
use tracing::warn;

use crate::{
    device,
    hardware::{Described, WorkMode},
    recovery::{self, Style},
};

/// What MindCluster's configuration says on recovery.
#[derive(Clone, Default)]
pub struct Hints {
    /// The node has the label of an inference server.
    pub labelled_infer: watch::Sender<bool>,
    pub grace: watch::Sender<Grace>,
}

pub struct GroupReporter {
    pub section: RecoverySection,
    pub style: Style,
    /// MindCluster's training flows leave the 310 types, and a 910A in AMP mode, alone. So does its drop-in.
    pub only_training_cards: bool,
}

impl GroupReporter {
    pub(super) async fn run(self, engine: EngineHandle, mut described: Described, hints: Hints) {
        let (mut labelled_infer, mut grace) = (hints.labelled_infer.subscribe(), hints.grace.subscribe());
        let mut has_warned = false;
        loop {
            let waits = self.section.waits.over(*grace.borrow_and_update());
            engine.update(Update::Waits { backend: device::vendor(), waits }).await;
            let (hardware, is_infer) =
                (described.borrow_and_update().clone(), *labelled_infer.borrow_and_update());
            if let Some(hardware) = hardware {
                let is_training_card =
                    hardware.card.is_910_family() && hardware.work_mode != Some(WorkMode::Amp);
                let mut groups =
                    recovery::groups(&hardware, hardware.usage(is_infer), self.style, &self.section);
                if self.only_training_cards && !is_training_card {
                    groups.clear();
                    if !std::mem::replace(&mut has_warned, true) {
                        warn!(
                            "as upstream, -hotReset=1 and 2 reset no 310 type and no 910A in AMP mode; use 0"
                        );
                    }
                }
                engine.update(Update::ResetGroups { backend: device::vendor(), groups }).await;
            }
            tokio::select! {
                Ok(()) = described.changed() => {}
                Ok(()) = labelled_infer.changed() => {}
                Ok(()) = grace.changed() => {}
                else => return,
            }
        }
    }
}
