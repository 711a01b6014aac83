//! Answers `incidents`.

use jiff::Timestamp;

use super::protocol::Reply;
use crate::{
    engine::EngineHandle,
    evidence::Recorder,
    store::IncidentQuery,
    view::{AgentInfo, IncidentView},
};

/// The error is the reply to give.
pub async fn list(
    agent: &AgentInfo,
    engine: &EngineHandle,
    evidence: &Recorder,
    since: Option<Timestamp>,
    device: Option<&str>,
) -> Result<Vec<IncidentView>, Reply> {
    let period = IncidentQuery { since, ..IncidentQuery::default() };
    // A board that is gone is known only from its incidents, however old they are.
    let query = if device.is_some() { IncidentQuery::default() } else { period };
    let mut incidents = engine.incidents(query).await.map_err(|cause| Reply::Failed(cause.to_string()))?;
    if let Some(name) = device {
        incidents =
            evidence.of_board(incidents, name).map_err(|refusal| Reply::Refused(refusal.to_string()))?;
    }
    let (in_period, now) = (incidents.iter().filter(|it| period.admits(it)), Timestamp::now());
    Ok(in_period.filter_map(|it| IncidentView::of(it, &agent.node, now)).collect())
}
