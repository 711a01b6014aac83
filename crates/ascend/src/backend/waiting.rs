//! Waits for what the libdcmi probe finds out.

use chipmedic_agent::engine::EngineHandle;
use chipmedic_core::Sight;

use crate::hardware::{CardType, Described};

/// Returns the type of card as soon as it is known, from this run or an earlier one.
pub async fn wait_for_card(hardware: &mut Described) -> CardType {
    let known = hardware.wait_for(Option::is_some).await.ok().and_then(|it| Some(it.as_ref()?.card));
    match known {
        Some(card) => card,
        None => std::future::pending().await,
    }
}

/// Returns once libdcmi has shown that it works.
pub async fn wait_until_seen(engine: &EngineHandle) {
    let (mut publications, source) = (engine.publications.clone(), crate::source());
    if publications.wait_for(|it| it.snapshot.sources.get(&source) == Some(&Sight::Seeing)).await.is_err() {
        std::future::pending().await
    }
}
