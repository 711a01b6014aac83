//! Whether one of the relayed plugin's ids may be given out. It does no I/O.

use std::collections::BTreeSet;

use chipmedic_agent::backend::{Resolved, ResourceMap};
use chipmedic_core::{DeviceId, DeviceView, SchedulingHold, Slice, Snapshot};

use crate::{DeviceKey, cluster::wording, gate::Gate};

pub struct Judge<'a> {
    pub snapshot: &'a Snapshot,
    pub map: &'a dyn ResourceMap,
    pub gate: &'a Gate,
    /// The slices that the plugin's ids stand for.
    pub listed_slices: &'a BTreeSet<(DeviceId, Slice)>,
}

impl Judge<'_> {
    /// Says why the id is withheld, if it is.
    pub fn objection(&self, key: &DeviceKey) -> Option<String> {
        let mut views = self.snapshot.devices.iter();
        match self.map.resolve(&key.resource.0, &key.id.0) {
            Resolved::On(id, slice) => self.against(views.find(|it| it.device.info.id == *id)?, slice),
            Resolved::PerhapsOn(id) => self.against(views.find(|it| it.device.info.id == *id)?, None),
            Resolved::Elsewhere => None,
            // It may lie on any device, so it is given out only while all of them could be.
            Resolved::Unknown => {
                let ours = self.map.devices();
                views.filter(|it| ours.contains(&it.device.info.id)).find_map(|it| self.against(it, None))
            }
        }
    }

    fn against(&self, view: &DeviceView, slice: Option<Slice>) -> Option<String> {
        let is_given_out = match view.faulty_slices() {
            None => view.is_schedulable() || self.gate.spares(view),
            Some(faulty) => {
                // A faulty slice that has gone may live on in another, since the device was split anew.
                let is_listed = |it: &Slice| self.listed_slices.contains(&(view.device.info.id.clone(), *it));
                faulty.iter().all(is_listed)
                    && slice.is_some_and(|slice| !faulty.contains(&slice))
                    && (view.hold < Some(SchedulingHold::Fenced) || self.gate.spares(view))
            }
        };
        (!is_given_out).then(|| wording::refusal(view))
    }
}
