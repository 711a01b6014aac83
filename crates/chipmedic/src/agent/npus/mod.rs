//! What the Ascend probe says of the hardware, and all that follows from it.

mod die_policy;
mod followers;
mod recovery;
pub mod switches;
mod vnpus;

use std::sync::Arc;

use chipmedic_ascend::hardware::{CardType, Hardware};
use chipmedic_core::Sight;
use tokio::{sync::watch, task::spawn_local};
use tracing::error;

pub use self::{followers::Followers, recovery::NpuRecovery};
use super::engine::EngineHandle;

pub type Described = watch::Receiver<Option<Arc<Hardware>>>;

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
