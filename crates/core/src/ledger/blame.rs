//! Whether a fault counts against its board, given what the node's other boards had at the time.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Code, DeviceId, Failure, Mark, Tick};

/// Faults within this time have a common cause: a card, a link, a switch, the driver or a job.
pub(super) const TOGETHER_WITHIN: Duration = Duration::from_secs(60);
/// The catalog's incident for every way of dropping off the bus.
const OFF_BUS: &str = "off-bus";

/// One kind of fault in a board's incident.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Cause {
    pub code: Code,
    pub incident: Option<Failure>,
    pub at: Tick,
    pub stops_job: bool,
    #[serde(default)]
    pub doubts_links: bool,
    /// Something else explains it: a reset, a switch, a peer's fault, or a cause that many boards share.
    pub is_excused: bool,
    /// The other board that had it too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partner: Option<DeviceId>,
}

impl Cause {
    pub fn is_drop(&self) -> bool {
        self.incident.as_ref().is_some_and(|it| it.as_str() == OFF_BUS)
    }

    fn is_of_link(&self) -> bool {
        self.doubts_links && !self.is_drop()
    }

    pub fn is_like(&self, other: &Cause) -> bool {
        self.code == other.code
            || (self.incident.is_some() && self.incident == other.incident)
            || (self.is_of_link() && other.is_of_link())
    }

    pub fn is_near(&self, at: Tick) -> bool {
        self.at.since(at).max(at.since(self.at)) <= TOGETHER_WITHIN
    }

    pub fn counts_for(&self, mark: Mark) -> bool {
        !self.is_excused && (self.is_drop() || mark != Mark::KeepsDropping)
    }

    fn share_with(&mut self, board: &DeviceId) {
        self.is_excused |= self.partner.replace(board.clone()).is_some_and(|earlier| earlier != *board);
    }
}

/// Compares a board's new cause with the causes of another board's latest incident.
pub(super) fn compare(board: &DeviceId, new: &mut Cause, other: &DeviceId, causes: &mut [Cause]) {
    let at = new.at;
    for its in causes.iter_mut().filter(|it| it.is_near(at)) {
        if its.is_like(new) {
            its.share_with(board);
            new.share_with(other);
            let is_excused = its.is_excused || new.is_excused;
            (its.is_excused, new.is_excused) = (is_excused, is_excused);
        } else {
            // A board that fails takes down the links of its peers.
            its.is_excused |= its.is_of_link();
            new.is_excused |= new.is_of_link();
        }
    }
}

/// Excuses what a board shares with a suspect that had a fault of its own at the time.
pub(super) fn excuse_victim(causes: &mut [Cause], suspect: &DeviceId, of_suspect: &[Cause]) {
    for cause in causes.iter_mut().filter(|it| it.partner.as_ref() == Some(suspect)) {
        let is_own = |it: &Cause| it.partner.is_none() && !it.is_excused && it.is_near(cause.at);
        cause.is_excused |= of_suspect.iter().any(is_own);
    }
}
