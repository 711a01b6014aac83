//! Has an A3's die policy set, once, as soon as the driver works.

use anyhow::{Context, anyhow};
use chipmedic_ascend::{dcmi::DiePolicy, hardware::CardType};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    time::timeout,
};
use tracing::{error, info, warn};

use crate::{
    agent::{
        PROBE_DEADLINE, child,
        engine::EngineHandle,
        npus::{self, Described},
    },
    die_policy::Order,
};

pub async fn set(order: Order, engine: EngineHandle, mut hardware: Described) {
    npus::seen(&engine).await;
    let what = match (npus::card(&mut hardware).await, order.policy) {
        (CardType::A3, DiePolicy::Single) => "a container may have a single die",
        (CardType::A3, DiePolicy::Together) => "a card's two dies go to a container together",
        (card, DiePolicy::Single) => {
            return error!("-useSingleDieMode has no effect: it is for an A3, and this node is {card:?}");
        }
        (_, DiePolicy::Together) => return,
    };
    match attempt(&order).await {
        Ok(()) => info!("the die policy is set: {what}"),
        Err(cause) => warn!("cannot set the die policy that {what}: {cause:#}"),
    }
}

async fn attempt(order: &Order) -> anyhow::Result<()> {
    let (_killed_on_drop, stream) = child::spawn("die-policy", order).await?;
    let answer = timeout(PROBE_DEADLINE, BufReader::new(stream).lines().next_line()).await;
    let line = answer.context("the driver does not answer")??.context("its process has crashed")?;
    serde_json::from_str::<Result<(), String>>(&line)?.map_err(|cause| anyhow!(cause))
}
