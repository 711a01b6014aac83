//! Notices the repairs that only a person or a job's end can move on, and the sources that a person is asked to stop.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use super::{facts::Need, pass::Pass};
use crate::{DeviceId, SourceName, Tick, WaitingOn};

/// For each device, the time after which its obstacle is no longer expected to go by itself.
#[derive(Clone, Debug, Default)]
pub struct Blockages(BTreeMap<DeviceId, Tick>);

impl Blockages {
    /// The deadlines after a pass in which every waiting device has got its reason.
    pub fn after(&self, pass: &Pass) -> Self {
        // A sound device that waits for a reboot must not hold up its own group's reset.
        let is_faulty = |id: &DeviceId| pass.facts.get(id).is_some_and(|facts| !facts.reports.is_empty());
        let deadlines = pass.out.waiting.iter().filter_map(|(id, on)| {
            let grace = match on {
                WaitingOn::Clients { .. } if pass.pausable(on).is_some() => return None,
                WaitingOn::Clients { .. } | WaitingOn::Objection(_) => pass.waits().drain,
                WaitingOn::Processes { .. } => pass.waits().patience,
                WaitingOn::Protected(_) | WaitingOn::Grace { .. } if is_faulty(id) => Duration::ZERO,
                _ => return None,
            };
            let deadline = pass.now.plus(grace);
            Some((id.clone(), self.0.get(id).map_or(deadline, |earlier| deadline.min(*earlier))))
        });
        Self(deadlines.collect())
    }

    /// Returns whether a blockage that is past its deadline has come or gone.
    pub fn replace(&mut self, next: Self, now: Tick) -> bool {
        let earlier = std::mem::replace(self, next);
        earlier.0.keys().chain(self.0.keys()).any(|id| earlier.has(id, now) != self.has(id, now))
    }

    pub fn has(&self, device: &DeviceId, now: Tick) -> bool {
        self.0.get(device).is_some_and(|deadline| now >= *deadline)
    }
}

/// For each faulty device, the source whose own process blocks its reset. Once an operator stops that source it
/// cannot confirm the fault, so its last report counts as confirmed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct SourcesToStop(BTreeMap<DeviceId, SourceName>);

impl SourcesToStop {
    pub fn has(&self, device: &DeviceId, source: &SourceName) -> bool {
        self.0.get(device) == Some(source)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Call it once every waiting device has got its reason. Returns whether anything has changed.
    pub fn update(&mut self, pass: &Pass) -> bool {
        let need = |id: &DeviceId| pass.facts.get(id).map(|facts| facts.need).unwrap_or_default();
        let mut sources = self.0.clone();
        sources.retain(|id, _| need(id) != Need::None);
        for (id, on) in
            pass.out.waiting.iter().filter(|(id, on)| need(id) == Need::Sure && pass.pausable(on).is_none())
        {
            if let WaitingOn::Clients { clients, .. } = on {
                sources
                    .extend(clients.iter().filter_map(|client| Some((id.clone(), client.serves.clone()?))));
            }
        }
        std::mem::replace(&mut self.0, sources) != self.0
    }
}
