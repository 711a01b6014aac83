//! Sets an A3's die policy, once, as soon as the driver works.

use chipmedic_agent::{Host, child::Worker, engine::EngineHandle, sources::PROBE_DEADLINE};
use chipmedic_ascend::{
    backend::{SetDiePolicy, wait_for_card, wait_until_seen},
    dcmi::DiePolicy,
    hardware::{CardType, Described},
};
use tracing::{error, info, warn};

pub async fn set(request: SetDiePolicy, host: Host, engine: EngineHandle, mut hardware: Described) {
    wait_until_seen(&engine).await;
    let what = match (wait_for_card(&mut hardware).await, request.1) {
        (CardType::A3, DiePolicy::Single) => "a container may have a single die",
        (CardType::A3, DiePolicy::Together) => "a card's two dies go to a container together",
        (card, DiePolicy::Single) => {
            return error!("-useSingleDieMode has no effect: it is for an A3, and this node is {card:?}");
        }
        (_, DiePolicy::Together) => return,
    };
    let outcome = Worker::new(&host, "the die policy is unknown").call(&request, PROBE_DEADLINE).await;
    match outcome.unwrap_or_else(|cause| Err(cause.to_string())) {
        Ok(()) => info!("the die policy is set: {what}"),
        Err(cause) => warn!("cannot set the die policy that {what}: {cause}"),
    }
}
