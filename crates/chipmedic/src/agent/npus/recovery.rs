//! Tells the core which NPUs are reset together, and how long its waits are.

use std::num::NonZeroU8;

use chipmedic_ascend::{
    hardware::WorkMode,
    recovery::{self, Style, Treatment},
};
use chipmedic_core::Update;
use chipmedic_mindcluster::Hints;
use tracing::warn;

use super::Described;
use crate::{agent::engine::EngineHandle, config};

pub struct NpuRecovery {
    pub style: Style,
    pub group_size: Option<NonZeroU8>,
    pub waits: config::Waits,
    pub evicts: bool,
    /// MindCluster's training flows leave the 310 types, and a 910A in AMP mode, alone. So does its drop-in.
    pub only_training_cards: bool,
}

impl NpuRecovery {
    pub async fn inform(self, engine: EngineHandle, mut described: Described, hints: Hints) {
        let (mut labelled_infer, mut grace) = (hints.labelled_infer.subscribe(), hints.grace.subscribe());
        let mut has_warned = false;
        loop {
            let waits = self.waits.over(*grace.borrow_and_update());
            engine.update(Update::Waits(waits)).await;
            let (hardware, is_infer) =
                (described.borrow_and_update().clone(), *labelled_infer.borrow_and_update());
            if let Some(hardware) = hardware {
                let treatment = Treatment {
                    usage: hardware.usage(is_infer),
                    group_size: self.group_size,
                    style: self.style,
                };
                let is_training_card =
                    hardware.card.is_910_family() && hardware.work_mode != Some(WorkMode::Amp);
                let mut groups = recovery::groups(&hardware, treatment);
                groups.iter_mut().for_each(|group| group.evicts = self.evicts);
                if self.only_training_cards && !is_training_card {
                    groups.clear();
                    if !std::mem::replace(&mut has_warned, true) {
                        warn!(
                            "as upstream, -hotReset=1 and 2 reset no 310 type and no 910A in AMP mode; use 0"
                        );
                    }
                }
                engine.update(Update::Groups(groups)).await;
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
