//! Puts recovery's pleas to the fleet's brake.

use std::time::Duration;

use chipmedic_core::{Clearance, News, Wish};
use chipmedic_kubernetes::{Backoff, brake::Brake};
use tokio::time::sleep;
use tracing::warn;

use super::engine::EngineHandle;
use crate::host::Clock;

/// Well within the time for which the core trusts an answer.
const CONFIRM_EVERY: Duration = Duration::from_secs(5);
/// After a false alarm the whole fleet is asking.
const WHILE_REFUSED: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));

/// An idle node asks once, at its start, in case it still holds a slot.
pub async fn follow(brake: Brake, engine: EngineHandle, clock: Clock) {
    let mut publications = engine.publications.clone();
    let (mut backoff, mut trouble, mut refusal) = (WHILE_REFUSED, None, None);
    loop {
        let plea = publications.borrow_and_update().snapshot.recovery.plea;
        let wish = plea.map(|plea| plea.wish);
        let answer = match refusal.take() {
            Some(refusal) => brake.ask_again(wish, &refusal).await,
            None => brake.ask(wish).await,
        };
        let answer = answer.map_err(|cause| cause.to_string());
        let earlier = std::mem::replace(&mut trouble, answer.clone().err());
        if let Some(cause) = trouble.as_ref().filter(|_| trouble != earlier) {
            warn!("cannot ask the fleet's brake, so nothing is repaired: {cause}; will keep trying");
        }
        let pause = match (wish, &answer) {
            (None, Ok(_)) => Duration::MAX,
            (_, Ok(Clearance::Slot)) | (Some(Wish::Leave), Ok(Clearance::NoSlot(_))) => {
                backoff.reset();
                clock.real(CONFIRM_EVERY)
            }
            _ => {
                refusal = answer.clone().ok();
                backoff.pause()
            }
        };
        if let Some(plea) = plea {
            let clearance =
                answer.unwrap_or_else(|cause| Clearance::Stopped(format!("it cannot be asked: {cause}")));
            engine.hear(News::Clearance(plea.id, clearance)).await;
        }
        tokio::select! {
            () = sleep(pause) => {}
            change = publications.wait_for(|latest| latest.snapshot.recovery.plea != plea) => match change {
                Ok(_) => {
                    backoff.reset();
                    refusal = None;
                }
                Err(_) => return,
            }
        }
    }
}
