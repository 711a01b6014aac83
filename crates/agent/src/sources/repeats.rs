//! Thins out a flood of one code, so that another is not kept waiting behind it.

use std::{collections::BTreeMap, time::Duration};

use chipmedic_core::{Code, DeviceId, Input, Occurrence, Variant};

/// The limit for one code on one device. The first raises the fault, so only its count comes out too low.
const PER_SECOND_MAX: u32 = 256;
/// Codes and devices beyond this many are not thinned out.
const KINDS_MAX: usize = 1024;

#[derive(Default)]
pub struct Repeats {
    second: u64,
    counts: BTreeMap<(DeviceId, Code, Option<Variant>), u32>,
    held: Option<Occurrence>,
}

impl Repeats {
    /// `at` is when it happened, so that old repeats in a backlog never hide a new one.
    pub fn admit(&mut self, occurrence: Occurrence, at: Duration) -> Option<Input> {
        if std::mem::replace(&mut self.second, at.as_secs()) != at.as_secs() {
            self.counts.clear();
        }
        let Occurrence { device, claim, .. } = &occurrence;
        let kind = (device.id.clone(), claim.code.clone(), claim.variant.clone());
        if self.counts.len() < KINDS_MAX || self.counts.contains_key(&kind) {
            let count = self.counts.entry(kind).or_default();
            if *count == PER_SECOND_MAX {
                self.held = Some(occurrence);
                return None;
            }
            *count += 1;
        }
        self.held = None;
        Some(Input::Occurred(occurrence))
    }

    /// Resets the counts, since the next repeat after a retraction must raise the fault again.
    pub fn retract(&mut self, occurrence: Occurrence) -> Input {
        *self = Self::default();
        Input::Retracted(occurrence)
    }

    /// Call it when the source runs dry. The last repeat carries the cursor: without it, a restart would
    /// read the flood again, and raise a fault that may have been cured since.
    pub fn flush(&mut self) -> Option<Input> {
        self.held.take().map(Input::Occurred)
    }
}
