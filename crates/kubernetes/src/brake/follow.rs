//! Passes the core's requests to the fleet's brake, and its replies back.

use std::time::Duration;

use chipmedic_agent::{Clock, engine::EngineHandle};
use chipmedic_core::{BrakeReply, Permit, Update};
use tokio::time::sleep;

use crate::{Backoff, brake::Brake, retry::FailureLog};

/// Well within the time for which the core trusts an answer.
const CONFIRM_EVERY: Duration = Duration::from_secs(5);
/// After a false alarm the whole fleet is asking.
const WHILE_REFUSED: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));

/// An idle node asks once, at its start, in case it still holds a slot.
pub async fn follow(brake: Brake, engine: EngineHandle, clock: Clock) {
    let mut publications = engine.publications.clone();
    let (mut backoff, mut failures, mut refusal) = (WHILE_REFUSED, FailureLog::default(), None);
    loop {
        let brake_request = publications.borrow_and_update().snapshot.recovery.brake_request;
        let permit = brake_request.map(|it| it.permit);
        let answer = match refusal.take() {
            Some(refusal) => brake.ask_again(permit, &refusal).await,
            None => brake.ask(permit).await,
        };
        match &answer {
            Ok(_) => failures = FailureLog::default(),
            Err(cause) => {
                failures.report(format!("cannot ask the fleet's brake, so nothing is repaired: {cause}"))
            }
        }
        let pause = match (permit, &answer) {
            (None, Ok(_)) => Duration::MAX,
            (_, Ok(BrakeReply::Slot)) | (Some(Permit::IdleReset), Ok(BrakeReply::NoSlot(_))) => {
                backoff.reset();
                clock.real(CONFIRM_EVERY)
            }
            _ => {
                refusal = answer.as_ref().ok().cloned();
                backoff.pause()
            }
        };
        if let Some(brake_request) = brake_request {
            let brake_reply =
                answer.unwrap_or_else(|cause| BrakeReply::Stopped(format!("it cannot be asked: {cause}")));
            engine.update(Update::BrakeReply(brake_request.id, brake_reply)).await;
        }
        tokio::select! {
            () = sleep(pause) => {}
            change = publications.wait_for(|latest| latest.snapshot.recovery.brake_request != brake_request) => match change {
                Ok(_) => {
                    backoff.reset();
                    refusal = None;
                }
                Err(_) => return,
            }
        }
    }
}
