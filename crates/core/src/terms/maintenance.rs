//! Maintenance: a time in which somebody else works on the node's devices. Users call it a pause.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Its serde form is stored and shown, so it may only be added to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Maintenance {
    /// When it ends by itself.
    pub until: Timestamp,
    pub reason: String,
    /// `person`, or the program that announced its work.
    pub by: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum MaintenanceOrder {
    /// Replaces an earlier order of a person.
    Begin { length: Duration, reason: String },
    /// Also ends announced maintenance, until other work is announced.
    End,
    /// What a program now says that it does to the node. Repeating it extends nothing.
    Announce(Option<Announcement>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Announcement {
    pub by: String,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MaintenanceEnd {
    Ordered,
    /// The program no longer announces its work.
    Finished,
    Expired,
    /// The program still announces its work, and is no longer believed.
    Overdue,
}
