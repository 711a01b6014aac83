//! Answers `incidents`.

use chipmedic_core::{Incident, Refusal, Snapshot};
use jiff::Timestamp;

use super::protocol::Reply;
use crate::{
    engine::EngineHandle,
    store::IncidentQuery,
    view::{AgentInfo, IncidentView},
};

/// The error is the reply to give.
pub async fn list(
    agent: &AgentInfo,
    engine: &EngineHandle,
    since: Option<Timestamp>,
    device: Option<&str>,
) -> Result<Vec<IncidentView>, Reply> {
    let period = IncidentQuery { since, ..IncidentQuery::default() };
    // A board that is gone is known only from its incidents, however old they are.
    let query = if device.is_some() { IncidentQuery::default() } else { period };
    let mut incidents = engine.incidents(query).await.map_err(|cause| Reply::Failed(cause.to_string()))?;
    if let Some(name) = device {
        incidents = of_board(incidents, name, &engine.latest().snapshot)
            .map_err(|refusal| Reply::Refused(refusal.to_string()))?;
    }
    let (in_period, now) = (incidents.iter().filter(|it| period.admits(it)), Timestamp::now());
    Ok(in_period.filter_map(|it| IncidentView::of(it, &agent.node, now)).collect())
}

/// A short name or an address means the board that has it now, else the last that had it.
fn of_board(mut incidents: Vec<Incident>, name: &str, snapshot: &Snapshot) -> Result<Vec<Incident>, Refusal> {
    let present = snapshot.devices.iter().map(|it| &it.device);
    let by_serial = |it: &Incident| it.serial.as_deref().is_some_and(|it| it.eq_ignore_ascii_case(name));
    if incidents.iter().any(by_serial) {
        incidents.retain(by_serial);
        return Ok(incidents);
    }
    let past = incidents.iter().rev().filter_map(|it| it.device.as_ref());
    let Some(id) = present.clone().chain(past).find(|it| it.is_named(name)).map(|it| it.info.id.clone())
    else {
        return Err(Refusal::unknown_device(name, present));
    };
    incidents.retain(|it| it.device.as_ref().is_some_and(|it| it.info.id == id));
    Ok(incidents)
}
