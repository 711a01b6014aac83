//! What the fleet's history is made from: each node's answer, from its agent or from saved files.

use chipmedic_agent::view::{IncidentView, Status};

#[derive(Default)]
pub struct Records {
    pub nodes: Vec<NodeRecords>,
    pub unanswered: Vec<Unanswered>,
}

pub struct NodeRecords {
    pub name: String,
    /// None if saved files have only its incidents.
    pub status: Option<Status>,
    /// Those that were open at some time in the period, the oldest first.
    pub incidents: Vec<IncidentView>,
}

#[derive(serde::Serialize)]
pub struct Unanswered {
    pub node: String,
    pub cause: String,
}
