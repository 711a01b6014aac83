//! Which vNPUs there are. The probe's description may be a minute old, so our own jobs' reports go first.

use std::collections::{BTreeMap, BTreeSet};

use chipmedic_ascend::{
    hardware::{Chip, Hardware, PhysicalId, Vnpu},
    vnpu::Report,
};

use super::request::cores_of;

#[derive(Default)]
pub struct VnpuInventory {
    reported: BTreeMap<PhysicalId, Vec<Vnpu>>,
    /// The chips on which nothing can have happened since their report.
    certain: BTreeSet<PhysicalId>,
}

impl VnpuInventory {
    pub fn is_certain(&self, chip: PhysicalId) -> bool {
        self.certain.contains(&chip)
    }

    pub fn doubt(&mut self, chip: PhysicalId) {
        self.certain.remove(&chip);
    }

    /// This finds a vNPU made by someone else, or by a process of ours that had timed out.
    pub fn doubt_where_it_differs(&mut self, described: &Hardware) {
        for chip in described.chips.iter().filter(|it| self.reported.get(&it.physical) != Some(&it.vnpus)) {
            self.certain.remove(&chip.physical);
        }
    }

    pub fn take(&mut self, changed: Option<PhysicalId>, report: &Report) {
        if let Some((chip, vnpu)) = changed.zip(report.created.clone()) {
            self.reported.entry(chip).or_default().push(vnpu);
        }
        self.reported.extend(report.chips.clone());
        self.certain.extend(report.chips.keys());
    }

    pub fn correct(&self, described: &Hardware) -> Hardware {
        let mut hardware = described.clone();
        for chip in &mut hardware.chips {
            if let Some(vnpus) = self.reported.get(&chip.physical) {
                chip.vnpus.clone_from(vnpus);
            }
        }
        hardware
    }

    /// The chip's vNPUs that are of our kinds. One of any other template is never touched.
    pub fn ours(chip: &Chip) -> impl Iterator<Item = &Vnpu> {
        chip.vnpus.iter().filter(|vnpu| cores_of(&vnpu.template).is_some())
    }

    pub fn cores_taken(chip: &Chip) -> usize {
        chip.vnpus.iter().filter_map(|vnpu| cores_of(&vnpu.template)).sum()
    }
}
