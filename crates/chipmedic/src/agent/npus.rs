//! What follows from the Ascend probe's description: the hardware, and the core's reset groups and waits.

use std::{num::NonZeroU8, sync::Arc};

use chipmedic_ascend::{
    hardware::{CardType, Hardware, WorkMode},
    recovery::{self, Style, Treatment},
};
use chipmedic_core::{News, Sight};
use chipmedic_mindcluster::Hints;
use tokio::{sync::watch, task::spawn_local};
use tracing::{error, warn};

use super::engine::EngineHandle;
use crate::config;

pub type Described = watch::Receiver<Option<Arc<Hardware>>>;

pub struct NpuRecovery {
    pub style: Style,
    pub group_size: Option<NonZeroU8>,
    pub waits: config::Waits,
    pub evicts: bool,
    /// MindCluster's training flows leave the 310 types, and a 910A in AMP mode, alone. So does its drop-in.
    pub only_training_cards: bool,
}

pub fn hardware(mut descriptions: watch::Receiver<Option<String>>) -> Described {
    let (publisher, hardware) = watch::channel(None);
    spawn_local(async move {
        loop {
            match descriptions.borrow_and_update().as_deref().map(serde_json::from_str::<Hardware>) {
                Some(Ok(hardware)) => _ = publisher.send_replace(Some(Arc::new(hardware))),
                Some(Err(cause)) => error!("cannot read the description of the NPUs: {cause}"),
                None => {}
            }
            if descriptions.changed().await.is_err() {
                return;
            }
        }
    });
    hardware
}

/// As soon as it is known, from this run or an earlier one.
pub async fn card(hardware: &mut Described) -> CardType {
    let known = hardware.wait_for(Option::is_some).await.ok().and_then(|it| Some(it.as_ref()?.card));
    match known {
        Some(card) => card,
        None => std::future::pending().await,
    }
}

/// Returns once libdcmi has shown that it works.
pub async fn seen(engine: &EngineHandle) {
    let (mut publications, source) = (engine.publications.clone(), chipmedic_ascend::source());
    if publications.wait_for(|it| it.snapshot.sources.get(&source) == Some(&Sight::Seeing)).await.is_err() {
        std::future::pending().await
    }
}

impl NpuRecovery {
    pub async fn inform(self, engine: EngineHandle, mut described: Described, hints: Hints) {
        let (mut labelled_infer, mut grace) = (hints.labelled_infer.subscribe(), hints.grace.subscribe());
        let mut has_warned = false;
        loop {
            let waits = self.waits.over(*grace.borrow_and_update());
            engine.hear(News::Waits(waits)).await;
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
                engine.hear(News::Groups(groups)).await;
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
