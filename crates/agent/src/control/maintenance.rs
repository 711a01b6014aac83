//! Carries out `pause` and `resume`, from the socket or from a cluster.

use std::time::Duration;

use chipmedic_core::{MaintenanceOrder, SOURCES, Sight, Snapshot};
use tokio::time::timeout;

use crate::{
    engine::EngineHandle,
    sources::{bus, kernel_log},
    view::{EventView, roughly},
};

/// A pause that is forgotten must still end.
const LENGTH_MAX: Duration = Duration::from_hours(7 * 24);
const STOPPING: &str = "the agent is stopping";

pub fn check_length(length: Duration) -> Result<Duration, String> {
    let is_in_range = (Duration::from_secs(1)..=LENGTH_MAX).contains(&length);
    is_in_range.then_some(length).ok_or_else(|| format!("a pause lasts from 1s to {}", roughly(LENGTH_MAX)))
}

/// Succeeds only once the driver is free, so that a script can go on to unload it.
pub async fn pause(
    engine: &EngineHandle,
    length: Duration,
    reason: String,
    patience: Duration,
) -> Result<Vec<EventView>, String> {
    let order = MaintenanceOrder::Begin { length: check_length(length)?, reason };
    let events = engine.maintain(order).await.ok_or(STOPPING)?;
    let let_go = engine.until(|it| it.maintenance.is_none() || holder(it).is_none());
    let _ = timeout(patience, async { tokio::join!(let_go, engine.driver_users.until_none()) }).await;
    let latest = engine.latest();
    let saving = (!engine.driver_users.is_none()).then(|| "a process that saves evidence".to_owned());
    match (&latest.snapshot.maintenance, holder(&latest.snapshot).or(saving)) {
        (None, _) => Err("the pause has ended already".to_owned()),
        (Some(_), Some(holder)) => Err(format!(
            "the node is paused, but {holder} still holds the driver; give the command again to wait longer"
        )),
        (Some(_), None) => Ok(events),
    }
}

pub async fn resume(engine: &EngineHandle) -> Result<Vec<EventView>, String> {
    Ok(engine.maintain(MaintenanceOrder::End).await.ok_or(STOPPING)?)
}

/// What of ours may have the driver open.
fn holder(snapshot: &Snapshot) -> Option<String> {
    if snapshot.recovery.is_winding_down {
        return Some("a repair or a test".to_owned());
    }
    let mut probes = snapshot.sources.iter().filter(|(name, _)| {
        ![bus::source(), kernel_log::source()].contains(name) && !SOURCES.contains(&name.as_str())
    });
    probes.find(|(_, sight)| **sight != Sight::Paused).map(|(name, _)| format!("the {name} probe"))
}
